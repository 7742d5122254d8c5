"""Work side by side in one process, for numpy, torch and numba code that lets go of the interpreter."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")
Advance = Callable[[int], object]  # hears how many more items are done


def ignore_progress(count: int) -> None:
    pass


def keep_freed_memory() -> None:
    """Once it has freed a block this large, glibc stops handing each chunk's buffers back to the system: 20% faster."""
    np.empty(31 * 2**20, np.uint8)


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for all the rest
