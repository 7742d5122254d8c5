"""Which breaths each step trains on. That depends on the seed and the step alone, so resuming needs no state."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ventilator.training.examples import Examples

STEPS_A_TRANSFER = 64  # each makes the host wait for a GPU


def draw_batches(examples: Examples, batch_size: int, seed: int, steps: range) -> Iterator[Tensor]:
    if examples.chances is None:
        return draw_epochs(examples.pool, batch_size, seed, steps.start)
    return draw_by_chance(examples.pool, examples.chances, batch_size, seed, steps)


def draw_epochs(pool: Tensor, batch_size: int, seed: int, first_step: int) -> Iterator[Tensor]:
    """Shuffled, without end."""
    batch_size = min(batch_size, len(pool))
    epoch, skipped = divmod(first_step, len(pool) // batch_size)
    while True:
        order = torch.from_numpy(np.random.default_rng([seed, epoch]).permutation(len(pool))).to(pool.device)
        yield from pool[order].split(batch_size)[skipped : len(pool) // batch_size]
        epoch += 1
        skipped = 0


def draw_by_chance(
    pool: Tensor, chances: tuple[np.ndarray, np.ndarray], batch_size: int, seed: int, steps: range
) -> Iterator[Tensor]:
    """The chances move in a straight line from the first to the last."""
    first, last = (np.cumsum(each) / np.sum(each) for each in chances)

    def draw(step: int) -> np.ndarray:
        when, where = np.random.default_rng([seed, step]).random((2, batch_size))
        return np.where(when < step / steps.stop, last.searchsorted(where), first.searchsorted(where))

    for start in range(0, len(steps), STEPS_A_TRANSFER):
        places = np.stack([draw(step) for step in steps[start : start + STEPS_A_TRANSFER]])
        yield from pool[torch.from_numpy(places.clip(max=len(pool) - 1)).to(pool.device)]
