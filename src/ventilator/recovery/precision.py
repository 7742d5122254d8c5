"""How many digits each breath really has, and putting back those that the rig's clock implies."""

import numpy as np

from ventilator.data.law import MEMORY, TICK, VALVE_OPEN

# The integral term moves by at most (ki x error + itself) / MEMORY per second of error in dt.
DRIFT_PER_SECOND = 5 * VALVE_OPEN / MEMORY


def measure_rounding(values: np.ndarray) -> np.ndarray:
    """Per row, how far saving may have moved a value: to some decimals, to some significant digits or to float32.

    A value that happens to end in zeros only makes this larger, which is the safe side.
    """
    magnitude = np.floor(np.log10(np.where(values > 0, values, 1e-300))).astype(np.int64)
    # float64 holds 15 digits for sure; a value with more is taken as exact.
    scaled = values * 10.0 ** (14 - magnitude.clip(-8))
    digits = np.rint(scaled).astype(np.int64)
    zeros = np.zeros(values.shape, np.int64)
    for count in (8, 4, 2, 1):
        divisible = digits % 10**count == 0
        digits, zeros = np.where(divisible, digits // 10**count, digits), zeros + divisible * count
    exact = (np.rint(scaled) / 10.0 ** (14 - magnitude.clip(-8)) != values) & (zeros < 2)
    significant = np.where(exact, 17, 15 - zeros)
    decimals = np.where(values > 0, significant - 1 - magnitude, 0).max(axis=1)
    by_digits = 10.0 ** (magnitude.max(axis=1).clip(-8) + 1 - significant.max(axis=1))
    by_float32 = (values.astype(np.float32) == values).all(axis=1) * np.spacing(values.max(axis=1).astype(np.float32))
    return np.asarray(np.maximum(np.maximum(10.0 ** -decimals.astype(float), by_digits), by_float32) / 2)


def count_digits(u_in: np.ndarray) -> int:
    """The significant digits of the typical breath, (breaths, steps)."""
    moving = u_in[np.ptp(u_in, axis=1) > 0]
    if not len(moving):
        return 0
    return int(np.median(np.log10(moving.max(axis=1) / measure_rounding(moving) / 2)) + 1)


def snap_to_ticks(time: np.ndarray) -> np.ndarray:
    return np.asarray(np.rint(time / TICK) * TICK)


def restore_precision(u_in: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (breaths, steps) arrays: the times as the rig had them, and each breath's slack in `u_in`."""
    ticks = snap_to_ticks(time)
    on_ticks = np.abs(ticks - time).max(axis=1) < TICK / 4
    slack = measure_rounding(np.where(u_in < VALVE_OPEN, u_in, 0))
    slack[~on_ticks] += 2 * DRIFT_PER_SECOND * measure_rounding(time[~on_ticks])
    return np.where(on_ticks[:, None], ticks, time), slack
