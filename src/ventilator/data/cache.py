"""Arrays that are computed once and then mapped from disk, so that all workers share one copy."""

import math
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path

import numpy as np

from ventilator.data.breaths import Breaths, read_breaths
from ventilator.files import digest_parts, lock_folder, write_atomically

CACHE_VERSION = "1"  # raise it when cached arrays change their meaning


def load_cached(
    folder: Path, names: Iterable[str], compute: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    def make() -> None:
        for name, array in compute().items():
            with open_array(folder / f"{name}.npy", array.shape, array.dtype) as write_rows:
                write_rows(0, array)

    return load_or_make(folder, names, make)


def load_or_make(folder: Path, names: Iterable[str], make: Callable[[], None]) -> dict[str, np.ndarray]:
    """`make` writes `<name>.npy` for each name. Missing and truncated files are made again."""
    paths = {name: folder / f"{name}.npy" for name in names}

    def load() -> dict[str, np.ndarray]:
        # Copy-on-write: torch and numba want writable arrays, and nothing reaches the file.
        return {name: np.asarray(np.load(path, mmap_mode="c")) for name, path in paths.items()}

    with lock_folder(folder):
        with suppress(FileNotFoundError, EOFError, ValueError):
            return load()
        for leftover in folder.glob(".*.tmp"):  # a killed command's, and as large as the real thing
            leftover.unlink()
        make()
        return load()


@contextmanager
def open_array(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yield a function that writes rows from a given one on, in any order and from any thread.

    Not `np.save` or a memory map: on a full disk the one hides the reason, and the other kills the process.
    """
    with write_atomically(path, durable=False) as temporary:
        with temporary.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
            start, row_bytes = file.tell(), math.prod(shape[1:]) * dtype.itemsize

        def write_rows(first: int, rows: np.ndarray) -> None:
            with temporary.open("r+b") as file:
                file.seek(start + first * row_bytes)
                file.write(rows.data)

        yield write_rows


class CachedFile:
    """One input file, parsed once. Any change to the file gives it a new, empty folder."""

    def __init__(self, path: Path, cache: Path, labelled: bool) -> None:
        self.path = path
        status = path.stat()
        stamp = (CACHE_VERSION, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        prefix = digest_parts(repr((path.resolve(), labelled)))
        self.folder = cache / f"{prefix}-{digest_parts(repr(stamp))}"

        def parse() -> dict[str, np.ndarray]:
            breaths = read_breaths(path, labelled)
            for outdated in set(cache.glob(f"{prefix}-*")) - {self.folder}:
                shutil.rmtree(outdated, ignore_errors=True)
            return breaths.to_arrays() | {"digest": np.array([breaths.compute_digest()])}

        arrays = load_cached(self.folder, [field.name for field in fields(Breaths)] + ["digest"], parse)
        self.digest = str(arrays.pop("digest")[0])
        self.breaths = Breaths(**arrays)
