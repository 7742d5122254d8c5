"""From a network's prediction to the best one: recover what can be, fill the gaps, and decode again with that guess."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ventilator.data.breaths import Breaths
from ventilator.data.grid import is_on_grid, to_level, to_pressure
from ventilator.data.predictions import Predictions, Source
from ventilator.models.gaps import Anchors, Recovered, pin_down
from ventilator.recovery.recover import RECOVERY_STEPS, Guess, Recovery, recover_pressures

GUIDED_ROUNDS = 2
LEAST_AGREEMENT = 0.95  # of recovered rows with their labels; on the rig's data it is 0.9999


class Estimate(NamedTuple):
    """In cmH2O, (breaths, steps)."""

    pressure: np.ndarray
    error: np.ndarray  # expected; NaN if unknown


class Chunk(NamedTuple):
    breaths: Breaths
    chosen: np.ndarray
    steps: int

    def tabulate(self, network: Estimate, on_grid: bool) -> Predictions:
        rows, scored = self.breaths.locate_scored(self.chosen, self.steps)
        ids = self.breaths.id[rows[scored]]
        return Predictions.from_network(ids, network.pressure[scored], network.error[scored], on_grid)


GapModel = Callable[[Recovery, np.ndarray], Estimate]  # takes what is known of these places in the chunk


def fill_gaps(network: Estimate, known: Recovery, others: Sequence[Estimate]) -> Estimate:
    """The mean of the gap models and the network, pinned to the recovered rows."""
    recovered = Recovered.from_recovery(known, network.pressure.shape[1], torch.device("cpu")).pressure
    pinned = pin_down(torch.from_numpy(network.pressure), recovered).numpy()
    pressure = np.mean([pinned, *(other.pressure for other in others)], axis=0)
    if others:
        return Estimate(pressure, np.mean([other.error for other in others], axis=0))
    return Estimate(pressure, guess_error(recovered))


def guess_error(recovered: torch.Tensor) -> np.ndarray:
    """For a network that cannot say: errors grow like a random walk with the distance from a recovered row."""
    anchors = Anchors.find(~recovered.isnan())
    step = torch.arange(recovered.shape[1])
    distance = torch.minimum((step - anchors.start).abs(), (anchors.end - step).abs())
    return torch.where(anchors.has_before | anchors.has_after, 0.18 * distance.sqrt(), 0.7).numpy()


def recover_and_fill(chunk: Chunk, network: Estimate, alone: Recovery, gap_models: Sequence[GapModel]) -> Predictions:
    """Fill the gaps, search again around that guess, and repeat for the breaths that gained."""
    scored = chunk.breaths.locate_scored(chunk.chosen, chunk.steps)[1]
    every = np.arange(len(chunk.chosen))
    helped = alone.select(every)  # a copy
    pressure, error = np.zeros((2, *scored.shape), np.float32)

    def fill(part: np.ndarray) -> np.ndarray:
        """Returns those of the breaths that have gaps."""
        part = part[helped.count_rows()[part] < scored[part].sum(axis=1)]
        known = helped.select(part)
        others = [model(known, part) for model in gap_models]
        pressure[part], error[part] = fill_gaps(Estimate(network.pressure[part], network.error[part]), known, others)
        return part

    active = fill(every)
    for _ in range(GUIDED_ROUNDS):
        guess = Guess(pressure[active], error[active], helped.level[active])
        found = recover_pressures(chunk.breaths, chunk.chosen[active], guess)
        gained = found.count_rows() > helped.count_rows()[active]
        helped.overwrite(active[gained], found.select(gained))
        active = fill(active[gained])

    source = np.full(scored.shape, Source.GAP_FILLER, np.int8)
    for recovery, origin in ((helped, Source.RECOVERED_WITH_MODEL), (alone, Source.RECOVERED)):
        known = np.nonzero(recovery.level >= 0)
        pressure[known] = to_pressure(recovery.level[known])
        error[known] = 0
        source[known] = origin
    plain = chunk.tabulate(network, on_grid=True)
    return replace(plain, pressure=pressure[scored], source=source[scored], expected_error=error[scored])


def labels_are_on_grid(train: Breaths, chosen: np.ndarray) -> bool:
    labels = train.cut_labels(chosen, RECOVERY_STEPS)
    return is_on_grid(labels[~np.isnan(labels)])


def recovery_is_right(train: Breaths, chosen: np.ndarray, recovery: Recovery) -> bool:
    """Whether what is recovered of these training breaths agrees with their labels."""
    level = recovery.level[chosen]
    labels = train.cut_labels(chosen, RECOVERY_STEPS)[level >= 0]
    if not len(labels) or not labels_are_on_grid(train, chosen):
        return False
    return bool(np.mean(to_level(labels) == level[level >= 0]) >= LEAST_AGREEMENT)
