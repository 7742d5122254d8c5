"""Whether recovery suits a data set, judged by training labels."""

import numpy as np

from ventilator.data.breaths import Breaths
from ventilator.data.grid import is_on_grid, to_level
from ventilator.recovery.precision import count_digits
from ventilator.recovery.recover import RECOVERY_STEPS, Recovery

LEAST_AGREEMENT = 0.95  # of recovered rows with their labels; on the rig's data it is 0.9999
SAMPLED_BREATHS = 500
FEWEST_DIGITS = 7
FLOAT16_SLACK = 0.016  # cmH2O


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


def is_too_rounded_to_tell(train: Breaths, chosen: np.ndarray, recovery: Recovery) -> bool:
    """Whether these breaths may well be the rig's, though they have too few digits left to recover anything."""
    sample = _sample(chosen)
    labels = train.cut_labels(sample, RECOVERY_STEPS)
    is_rounded = count_usual_digits(train, chosen) <= FEWEST_DIGITS
    is_near_grid = is_on_grid(labels[~np.isnan(labels)], FLOAT16_SLACK)
    return is_rounded and is_near_grid and not recovery.count_rows()[chosen].any()


def count_usual_digits(breaths: Breaths, chosen: np.ndarray) -> int:
    """Of `u_in`."""
    return count_digits(breaths.u_in[breaths.locate(_sample(chosen), RECOVERY_STEPS)[0]])


def _sample(chosen: np.ndarray) -> np.ndarray:
    return chosen[:: len(chosen) // SAMPLED_BREATHS + 1]
