"""Filling the gaps between recovered rows, from the networks, the lung and the controller's clues."""

from typing import NamedTuple

import numpy as np
import torch

from ventilator.data.breaths import Breaths
from ventilator.data.features import cut_window
from ventilator.data.law import compute_share
from ventilator.data.predictions import Predictions
from ventilator.models.gaps import Anchors, pin_down
from ventilator.models.lung import Lung, describe_breaths
from ventilator.models.smoother import Evidence, smooth_gaps
from ventilator.recovery.recover import Recovery, pad_steps

ERROR_A_STEP = 0.18  # cmH2O, one step from a recovered row; it grows like a random walk
UNPINNED_ERROR = 0.7
DISAGREEMENT_WEIGHT = 0.5  # the two networks' difference shows what neither expects of itself
LEAST_ERROR = 0.02
SHAPE_POWER = 3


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


def fill_gaps(
    chunk: Chunk, known: Recovery, network: Estimate, filler: Estimate | None, lung: Lung | None, lung_weight: float
) -> Estimate:
    """The networks guess. The lung breathes through each gap, drawn to that guess as far as the networks are sure.

    Without a gap filler to say how sure, the lung's paths count for `lung_weight`.
    """
    recovered = torch.from_numpy(known.to_pressures(chunk.steps))
    pinned = pin_down(torch.from_numpy(network.pressure), recovered).numpy()
    if filler is None:
        guess = Estimate(pinned, guess_error(recovered))
        if lung is not None:
            pinned = pinned + lung_weight * (ask_lung(lung, chunk, known, guess).pressure - pinned)
        return obey_clues(chunk, known, guess._replace(pressure=pinned))
    guess = Estimate((filler.pressure + pinned) / 2, filler.error)
    if lung is None:
        return guess
    breathed = ask_lung(lung, chunk, known, guess)
    error = breathed.error + DISAGREEMENT_WEIGHT * np.abs(filler.pressure - pinned)
    return obey_clues(chunk, known, Estimate(breathed.pressure, error.clip(LEAST_ERROR)))


def ask_lung(lung: Lung, chunk: Chunk, known: Recovery, guess: Estimate) -> Estimate:
    window = cut_window(*chunk)
    recovered = known.to_pressures(chunk.steps)
    is_scored = chunk.breaths.locate_scored(chunk.chosen, chunk.steps)[1]
    is_gap = is_scored & np.isnan(recovered)
    pressure = np.where(np.isnan(recovered), guess.pressure, recovered)
    clues = pad_steps(known.clues, chunk.steps).transpose(2, 0, 1)
    change = np.diff(pad_steps(known.shape, chunk.steps), prepend=np.float32(np.nan))
    arrays = (is_gap, is_scored, guess.error, *clues, change, window.dt)
    evidence = Evidence(describe_breaths(window, pressure, known.start, known.target), *map(torch.from_numpy, arrays))
    mean, spread = smooth_gaps(lung, evidence).numpy()
    return Estimate(np.where(is_gap, mean, pressure), spread)


def obey_clues(chunk: Chunk, known: Recovery, estimate: Estimate) -> Estimate:
    """Give each gap its known mean, and each known shape the height that the surest of its steps suggest."""
    recovered = known.to_pressures(chunk.steps)
    pressure = np.where(np.isnan(recovered), estimate.pressure, recovered)
    _, _, gap_mean = pad_steps(known.clues, chunk.steps).transpose(2, 0, 1)
    share = compute_share(cut_window(*chunk).dt)
    has_mean = np.nonzero(~np.isnan(gap_mean))
    gap = np.unique(np.column_stack([has_mean[0], gap_mean[has_mean]]), axis=0, return_inverse=True)[1].ravel()
    gain = (share / np.cumprod(1 - share, axis=1))[has_mean]
    give = estimate.error[has_mean]  # the less sure a step, the further it moves
    missing = np.bincount(gap, gain * (gap_mean - pressure)[has_mean]) / np.bincount(gap, gain * give)
    pressure[has_mean] += missing[gap] * give

    shape = pad_steps(known.shape, chunk.steps)
    weights = np.where(np.isnan(shape), 0, estimate.error.astype(float) ** -SHAPE_POWER)
    total = weights.sum(axis=1, keepdims=True).clip(1e-30)
    height = np.nansum(weights * (pressure - shape), axis=1, keepdims=True) / total
    height_error = (weights * estimate.error).sum(axis=1, keepdims=True) / total
    anchors = np.where(np.isnan(shape), recovered, shape + height).astype(np.float32)
    pressure = pin_down(torch.from_numpy(pressure), torch.from_numpy(anchors)).numpy()
    return Estimate(pressure, np.where(np.isnan(shape), estimate.error, height_error).astype(np.float32))


def guess_error(recovered: torch.Tensor) -> np.ndarray:
    """For somebody else's predictions, which do not say."""
    anchors = Anchors.find(~recovered.isnan())
    step = torch.arange(recovered.shape[1])
    distance = torch.minimum((step - anchors.start).abs(), (anchors.end - step).abs()).clamp(min=1)
    from_the_start = (ERROR_A_STEP * (step + 1).sqrt()).clamp(max=UNPINNED_ERROR)
    return torch.where(anchors.has_before | anchors.has_after, ERROR_A_STEP * distance.sqrt(), from_the_start).numpy()
