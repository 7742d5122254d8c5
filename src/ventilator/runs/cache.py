"""Arrays that are computed once and then mapped from disk, so that all workers share one copy."""

import math
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from ventilator.data.breaths import Breaths, read_breaths
from ventilator.data.containers import split_archive
from ventilator.errors import UserError
from ventilator.files import LOCK, checksum_file, digest_parts, lock_folder, write_atomically
from ventilator.fingerprints import fingerprint
from ventilator.runs.step import Step

RECORD = "step.json"
Arrays = dict[str, np.ndarray]


def load_cached(folder: Path, inputs: dict[str, Any], names: Iterable[str], compute: Callable[[], Arrays]) -> Arrays:
    def make() -> None:
        for name, array in compute().items():
            with open_array(folder / f"{name}.npy", array.shape, array.dtype) as write_rows:
                write_rows(0, array)

    return load_or_make(folder, inputs, names, make)


def load_or_make(folder: Path, inputs: dict[str, Any], names: Iterable[str], make: Callable[[], None]) -> Arrays:
    """`make` writes `<name>.npy` for each name, in place of any that are damaged or made from other inputs."""
    step = Step(folder / RECORD, inputs, checksum_file)
    files = {name: f"{name}.npy" for name in names}
    with lock_folder(folder):
        if not step.read():
            _empty(folder)
            make()
            step.write(files.values(), durable=False)
        step.path.touch()
        # Copy-on-write: torch and numba want writable arrays, and nothing reaches the file.
        return {name: np.asarray(np.load(folder / file, mmap_mode="c")) for name, file in files.items()}


def drop_oldest(folders: Iterable[Path], keep: int) -> None:
    """Empty all but the caches last used. A process that has one mapped keeps its copy."""
    used = {}
    for folder in folders:
        with suppress(FileNotFoundError):
            used[folder] = (folder / RECORD).stat().st_mtime
    for folder in sorted(used, key=used.__getitem__)[:-keep]:
        with suppress(UserError), lock_folder(folder, timeout=0):
            _empty(folder)


def _empty(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_file() and not path.name.startswith(LOCK):
            path.unlink()


@contextmanager
def open_array(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yield a function that writes rows from a given one on, in any order and from any thread.

    Not `np.save` or a memory map: on a full disk the one hides the reason, and the other kills the process.
    """
    with write_atomically(path, durable=False) as temporary:
        with temporary.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
            start = file.tell()
        row_bytes = math.prod(shape[1:]) * dtype.itemsize

        def write_rows(first: int, rows: np.ndarray) -> None:
            with temporary.open("r+b") as file:
                file.seek(start + first * row_bytes)
                file.write(rows.data)

        yield write_rows


class CachedFile:
    """One input file, parsed once. Any change to the file gives it a new, empty folder."""

    def __init__(self, path: Path, cache: Path, labelled: bool) -> None:
        self.path = path
        status = split_archive(path)[0].stat()
        stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        prefix = digest_parts(repr((path.resolve(), labelled)))
        self.folder = cache / f"{prefix}-{digest_parts(repr(stamp))}"

        def parse() -> Arrays:
            breaths = read_breaths(path, labelled)
            for outdated in set(cache.glob(f"{prefix}-*")) - {self.folder}:
                shutil.rmtree(outdated, ignore_errors=True)
            return breaths.to_arrays() | {"digest": np.array([breaths.compute_digest()])}

        inputs = {"code": fingerprint("ventilator.data.breaths.read_breaths")}
        arrays = load_cached(self.folder, inputs, [field.name for field in fields(Breaths)] + ["digest"], parse)
        self.digest = str(arrays.pop("digest")[0])
        self.breaths = Breaths(**arrays)
