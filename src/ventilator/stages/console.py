"""Printing: lines, tables, and progress that reads well on a terminal and in a log."""

import sys
import threading
import time
from collections.abc import Sequence
from typing import Any, Self

from tqdm import tqdm

LOG_SECONDS = 20  # between plain progress lines; ten times that after the first ten


def say(text: str) -> None:
    tqdm.write(text, sys.stdout)  # above any progress bar
    sys.stdout.flush()


def format_folds(folds: Sequence[int]) -> str:
    return f"fold {folds[0]}" if len(folds) == 1 else f"folds {', '.join(map(str, folds))}"


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_score(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def say_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


class Progress:
    """Silent for work that is quick or already cached."""

    def __init__(self, label: str, total: int, done: int = 0) -> None:
        self.label = label
        self.total = total
        self.done = self.first = done
        self.began = self.last_line = time.monotonic()
        self.lock = threading.Lock()
        layout = "{desc} {percentage:3.0f}% {bar} {elapsed} gone, {remaining} left{postfix}"
        self.bar = tqdm(desc=label, total=total, initial=done, bar_format=layout, delay=0.5, smoothing=0, disable=None)

    def advance(self, count: int) -> None:
        with self.lock:
            self.done += count
            self.bar.update(count)
            now = time.monotonic()
            pause = LOG_SECONDS * (1 if now - self.began < 10 * LOG_SECONDS else 10)
            if self.bar.disable and now - self.last_line > pause and self.done > self.first:
                left = (now - self.began) * (self.total - self.done) / (self.done - self.first)
                line = f"{self.label}: {self.done / self.total:.0%}, about {format_duration(left)} left"
                print(line, file=sys.stderr, flush=True)
                self.last_line = now

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.bar.close()
