"""The 950 levels that the pressure sensor can report."""

import numpy as np

# cmH2O. Fitted to full-precision labels, which they match to 2e-14. The constants in public notebooks drift by
# 6e-12 across the grid, which would cost the recovery two digits.
LOWEST_PRESSURE = -1.8957442945646514
GRID_STEP = 0.07030214545121616
LEVEL_COUNT = 950


def to_pressure(level: np.ndarray) -> np.ndarray:
    return LOWEST_PRESSURE + level * GRID_STEP


def to_level(pressure: np.ndarray) -> np.ndarray:
    """The nearest level."""
    levels = np.rint((np.asarray(pressure, np.float64) - LOWEST_PRESSURE) / GRID_STEP)
    return levels.clip(0, LEVEL_COUNT - 1).astype(np.int16)


def snap_to_grid(pressure: np.ndarray) -> np.ndarray:
    return to_pressure(to_level(pressure))


def is_on_grid(pressure: np.ndarray, slack: float = 0.0051) -> bool:
    """Whether these labels came from the rig's sensor, allowing for rounding (to two decimals) and a few strays."""
    return bool(np.mean(np.abs(snap_to_grid(pressure) - pressure) < slack) > 0.99)
