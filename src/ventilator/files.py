"""Writing files whole or not at all, locking them and telling them apart."""

import errno
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock, LeaseCompromise, SoftFileLease, Timeout

from ventilator.errors import UserError

LOCK = ".lock"  # how the names of lock files begin
LEASE_SECONDS = 60.0


@contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` if the block succeeds. `durable` also outlasts a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield temporary
        if durable:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        reason = "the disk is full. Free some space and repeat the command" if full else error.strerror or error
        raise UserError(f"Cannot write {path}: {reason}.") from error
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, durable: bool = True) -> None:
    with write_atomically(path, durable) as temporary:
        temporary.write_bytes(content)


def write_json(path: Path, content: Any, durable: bool = True) -> None:
    write_bytes(path, json.dumps(content, indent=2).encode() + b"\n", durable)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}. Restore it from a copy, or delete it.") from error


def copy_file(source: Path, target: Path) -> None:
    """Copy the content only, so that the copy of a read-only file is writable."""
    with write_atomically(target) as temporary:
        shutil.copyfile(source, temporary)


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def digest_parts(*parts: Any) -> str:
    """Digest strings and contiguous arrays."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else part)
    return digest.hexdigest()[:16]


def checksum_file(path: Path) -> str:
    """For large files, where only accidents need finding: several times faster than `digest_file`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


@contextmanager
def lock_folder(folder: Path, timeout: float = -1) -> Iterator[None]:
    """Keep other processes out, until the block ends or this process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = _acquire(folder, timeout)
    except Timeout:
        raise UserError(f"Another process is working on {folder}. Wait for it, or stop it.") from None
    with held:
        yield


def _acquire(folder: Path, timeout: float) -> AbstractContextManager:
    try:
        return FileLock(folder / LOCK, fallback_to_soft=False).acquire(timeout)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    # Some clusters' file systems have no flock. A lease there runs out once its holder stops renewing it.
    lease = SoftFileLease(folder / f"{LOCK}-lease", lease_duration=LEASE_SECONDS, on_compromise=_give_way)
    return lease.acquire(timeout + LEASE_SECONDS if timeout > 0 else timeout)


def _give_way(loss: LeaseCompromise) -> None:
    """Ends this process at once, which every file outlasts."""
    if loss.reason == "owner-changed":
        folder = Path(loss.lock_file).parent
        print(f"Error: Another process took over {folder} while this one was suspended.", file=sys.stderr, flush=True)
        os._exit(1)
