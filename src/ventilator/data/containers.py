"""Finding an input folder's tables, and opening a table whatever it is packed in."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from ventilator.errors import UserError

SUFFIXES = (".csv", ".csv.zip", ".zip", ".parquet", ".tsv", ".feather", ".csv.gz", ".csv.bz2", ".csv.xz", ".csv.zst")
MAX_BYTES = 10 * 2**30
DEEPEST = 3  # folders down; Kaggle mounts input/competitions/<name>
LISTED = 12
# RuntimeError is zipfile's answer to a password or an unknown compression.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)
ZIP = b"PK\x03\x04"
DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}


def locate_tables(given: Path) -> Path:
    """The folder or archive with `train` and `test`: the given one, or else the only one inside it."""
    if not given.exists():
        raise UserError(f"There is no folder {given}.")
    places = [given]
    for _ in range(DEEPEST + 1):
        found = [place for place in places if find_table(place, "train") and find_table(place, "test")]
        if len(found) == 1:
            return found[0]
        if found:
            raise UserError(f"{given} holds several data sets: {_list(found)}. Name one with --input.")
        places = [inner for place in places for inner in _list_inside(place)]
    missing = "test" if find_table(given, "train") else "train"
    content = _list([Path(path.name) for path in _list_inside(given)]) or "nothing"
    raise UserError(f"{given} has no {missing}.csv, nor the like as zip, gzip, Parquet or Feather. It holds {content}.")


def find_table(place: Path, stem: str) -> Path | None:
    """Whatever its case. Inside an archive, the path goes on as if that were a folder."""
    names = {path.name.lower(): path for path in _list_inside(place) if not path.is_dir()}
    return next((names[stem + suffix] for suffix in SUFFIXES if stem + suffix in names), None)


def split_archive(path: Path) -> tuple[Path, str]:
    """The file on disk, and what the path names inside it, if anything."""
    on_disk = next((each for each in (path, *path.parents) if each.exists()), path)
    if on_disk == path or on_disk.is_dir():
        return path, ""
    return on_disk, path.relative_to(on_disk).as_posix()


def open_table(path: Path) -> pa.NativeFile:
    """Unpacked, by what its first bytes say, since its name may not.

    Never a Python file: Arrow's threads may let go of one while the interpreter exits, which aborts it.
    """
    on_disk, member = split_archive(path)
    check_size(str(path), on_disk.stat().st_size, MAX_BYTES, "bytes")
    file = pa.OSFile(str(on_disk))
    if member:
        file = _unzip(file, member, path)
    if file.read_at(4, 0) == ZIP:
        return _unzip(file, "", path)
    for magic, decompress in DECOMPRESSORS.items():
        if file.read_at(len(magic), 0) == magic:
            file.seek(0)
            with file, decompress(file) as stream:
                return load_stream(stream, path)
    file.seek(0)
    return file


def _unzip(file: pa.NativeFile, member: str, path: Path) -> pa.NativeFile:
    with file, zipfile.ZipFile(file) as archive:
        entries = [entry for entry in _list_entries(archive) if member in ("", entry.filename)]
        if len(entries) != 1:
            raise UserError(f"{path} must hold one file, but holds {_list([e.filename for e in entries]) or 'none'}.")
        check_size(str(path), entries[0].file_size, MAX_BYTES, "bytes")
        with archive.open(entries[0]) as stream:
            return load_stream(stream, path)


def load_stream(stream: Any, path: Path) -> pa.NativeFile:
    """A compressed stream does not say its size, so that is checked as it is read."""
    content = pa.BufferOutputStream()
    while block := stream.read(2**24):
        content.write(block)
        check_size(str(path), content.tell(), MAX_BYTES, "bytes")
    return pa.BufferReader(content.getvalue())


def check_size(source: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise UserError(f"{source} holds {size:,} {unit} or more; the limit is {limit:,}.")


def _list_entries(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [entry for entry in archive.infolist() if entry.file_size and not entry.filename.startswith("__MACOSX")]


def _list_inside(place: Path) -> list[Path]:
    if place.is_dir():
        return sorted(place.glob("[!.]*"))
    on_disk, member = split_archive(place)
    with suppress(OSError, UnicodeError, *ZIP_ERRORS), zipfile.ZipFile(on_disk) as archive:
        inside = [Path(entry.filename) for entry in _list_entries(archive)]
        below = [path.relative_to(member) for path in inside if Path(member) in path.parents]
        return sorted({place / path.parts[0] for path in below if not path.parts[0].startswith(".")})
    return []


def _list(paths: list[Any]) -> str:
    shown = ", ".join(repr(str(path))[1:-1] for path in paths[:LISTED])
    return shown + (f" and {len(paths) - LISTED} more" if len(paths) > LISTED else "")
