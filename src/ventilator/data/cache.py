"""Arrays that are computed once and then mapped from disk, so that all workers share one copy."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import fields
from pathlib import Path

import numpy as np

from ventilator.data.breaths import Breaths, read_breaths
from ventilator.files import digest_parts, lock_folder, write_atomically

CACHE_VERSION = "1"  # raise it when cached arrays change their meaning


def load_cached(
    folder: Path, names: Iterable[str], compute: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Missing and truncated files are made again."""
    paths = {name: folder / f"{name}.npy" for name in names}

    def load() -> dict[str, np.ndarray]:
        # Copy-on-write: torch and numba want writable arrays, and nothing reaches the file.
        return {name: np.asarray(np.load(path, mmap_mode="c")) for name, path in paths.items()}

    with lock_folder(folder):
        try:
            return load()
        except (FileNotFoundError, EOFError, ValueError):
            pass
        for name, array in compute().items():
            with write_atomically(paths[name], durable=False) as temporary, temporary.open("wb") as file:
                # `np.save` hides why a write failed, and a full disk deserves its name.
                np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
                file.write(array.data)
        return load()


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
