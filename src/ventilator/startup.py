"""Starting a process quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def keep_for_good() -> Iterator[None]:
    """What torch makes on import lives to the end. Searching it for garbage would cost most of a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
