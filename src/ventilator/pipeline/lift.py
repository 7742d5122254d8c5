"""Recovery for anybody's predictions: the exact rows, a lung for the gaps, and the guided second decoding."""

import math

import numpy as np

from ventilator.data.breaths import Breaths
from ventilator.data.predictions import Predictions, concatenate
from ventilator.models.lung import Lung
from ventilator.pipeline.fill import Chunk, Estimate
from ventilator.pipeline.guided import recover_and_fill
from ventilator.pipeline.inference import split_into_chunks
from ventilator.pipeline.lung_training import train_plain_lung
from ventilator.pipeline.split import Fold
from ventilator.recovery.recover import RECOVERY_STEPS, Recovery
from ventilator.runs.dataset import Dataset
from ventilator.settings import QUICK_SIZE, Settings
from ventilator.training.loop import Watch

GAP_GROWTH = 2.0  # a lung's error over a gap, in its errors one step ahead


def learn_lung(data: Dataset, training: np.ndarray) -> tuple[Lung, float]:
    """As for `quick`, from these breaths' labels alone. Also its MAE one step ahead."""
    steps = math.ceil(Settings().steps * min(1, len(training) / QUICK_SIZE))
    fold = Fold(data, Settings(steps=steps), RECOVERY_STEPS, 0, 0, training, training[:0], "cpu")
    watch = Watch()
    return train_plain_lung(fold, watch), watch.history[-1]["train"] or 0.0


def measure_miss(breaths: Breaths, given: np.ndarray, recovery: Recovery) -> float:
    """How good a model is shows, without labels, on the recovered rows."""
    rows = breaths.locate(np.arange(len(breaths)), RECOVERY_STEPS)[0]
    misses = np.abs(given[rows] - recovery.to_pressures(RECOVERY_STEPS))[recovery.level >= 0]
    return float(misses.mean()) if len(misses) else 0.0


def weigh_lung(lung_miss: float, their_miss: float) -> float:
    """A lung must not spoil a better model."""
    return min(1.0, (their_miss / (GAP_GROWTH * lung_miss)) ** 2)


def lift_predictions(
    breaths: Breaths,
    chosen: np.ndarray,
    given: np.ndarray,
    on_grid: bool,
    recovery: Recovery | None,
    lung: Lung | None,
    lung_weight: float,
) -> Predictions:
    """`given` has a pressure for each row of `breaths`. `recovery` covers the chosen breaths."""
    parts = []
    for places, steps in split_into_chunks(breaths, chosen, RECOVERY_STEPS):
        chunk = Chunk(breaths, chosen[places], steps)
        pressure = given[breaths.locate(chunk.chosen, steps)[0]]
        theirs = Estimate(pressure, np.full_like(pressure, np.nan))
        if recovery:
            parts.append(recover_and_fill(chunk, theirs, recovery.select(places), None, lung, lung_weight))
        else:
            parts.append(chunk.tabulate(theirs, on_grid))
    return concatenate(parts)
