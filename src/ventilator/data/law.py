"""The rig's PI controller. The simulator runs it forward and the recovery backward.

    error[i]    = target - pressure[i]
    integral[i] = (1 - share[i]) integral[i - 1] + share[i] error[i]
    u_in[i]     = clip(clip(kp error[i] + ki integral[i]) + noise(time[i]))

The formulas are plain arithmetic, so they serve arrays and tensors, and numba can compile them for floats.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

GAINS = np.array([0, 0.01, *(i / 10 for i in range(1, 10)), *range(1, 11)])
TARGET_SPACING = 5.0  # cmH2O
TARGETS = np.arange(10, 36, TARGET_SPACING)
# (R, C): (kp, ki). Breaths with noise use their lung's own gains.
NOISY_GAINS = {
    (5, 10): (1.0, 0.5),
    (5, 20): (1.0, 3.0),
    (5, 50): (2.0, 4.0),
    (20, 10): (1.0, 0.5),
    (20, 20): (0.0, 3.0),
    (20, 50): (0.0, 4.0),
    (50, 10): (0.0, 1.0),
    (50, 20): (0.0, 2.0),
    (50, 50): (0.0, 2.0),
}

VALVE_OPEN = 100.0
MEMORY = 0.5  # s, of the leaky integral
REST_TARGET = 5.0  # cmH2O between breaths
RISE_TIME = 3 / 99  # s that the target takes to rise
TICK = 2.0**-22  # s: times are differences of float64 Unix timestamps
INHALE_TIME = 1.0  # s


def compute_share(dt: Any) -> Any:
    """The weight of the newest error in the integral."""
    return dt / (dt + MEMORY)


def compute_rising_target(target: np.ndarray | float, clock: np.ndarray | float) -> np.ndarray:
    """The target at `clock` seconds after the breath began, which is `time_step` plus the phase."""
    return REST_TARGET + (target - REST_TARGET) * np.minimum(1.0, clock / RISE_TIME)


def snap_to_ticks(time: np.ndarray) -> np.ndarray:
    return np.asarray(np.rint(time / TICK) * TICK)


def look_up_lungs(table: Mapping[tuple[int, int], Any], resistance: np.ndarray, compliance: np.ndarray) -> np.ndarray:
    """Each breath's entry in a table by R and C. A lung that the rig did not have gets the nearest one's."""
    distances = np.abs(np.column_stack([resistance, compliance])[:, None] - np.array(list(table))).sum(axis=-1)
    return np.asarray(np.array(list(table.values()), float)[distances.argmin(axis=1)])
