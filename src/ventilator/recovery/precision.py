"""How many digits each breath really has, and putting back those that the rig's clock implies."""

import numpy as np

from ventilator.data.law import TICK, VALVE_OPEN, snap_to_ticks

FLOAT32_DIGITS = 9  # the most that it takes to write one
LEAST_CHANCE = 1e-4
TOO_COARSE = 9.5e-6  # the slack of u_in and time at five decimals; from here on, flukes cannot be told from the truth


def list_digits(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's power of ten, and its significant digits."""
    magnitude = np.floor(np.log10(np.where(values > 0, values, 1e-300))).astype(np.int64).clip(-8)
    # float64 holds 15 digits for sure; a value with more is taken as exact.
    scaled = values * 10.0 ** (14 - magnitude)
    digits = np.rint(scaled).astype(np.int64)
    zeros = np.zeros(values.shape, np.int64)
    for count in (8, 4, 2, 1):
        divisible = digits % 10**count == 0
        digits = np.where(divisible, digits // 10**count, digits)
        zeros = np.where(divisible, zeros + count, zeros)
    exact = (np.rint(scaled) / 10.0 ** (14 - magnitude) != values) & (zeros < 2)
    return magnitude, np.where(exact, 17, 15 - zeros)


def undo_rounding(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values, (breaths, steps), with any float32 that was written as text restored, and how far each may be off.

    A breath was saved to some decimals, to some significant digits or as float32. Values that happen to end in zeros
    only make the slack larger, which is the safe side.
    """
    magnitude, significant = list_digits(values)
    decimals = np.where(values > 0, significant - 1 - magnitude, 0).max(axis=1, keepdims=True)
    most_digits = significant.max(axis=1, keepdims=True)
    slack = np.maximum(10.0 ** -decimals.astype(float), 10.0 ** (magnitude + 1 - most_digits)) / 2
    single = values.astype(np.float32)
    last_digit = np.where(significant <= FLOAT32_DIGITS, 10.0 ** (magnitude + 1 - significant), 0)
    was_single = (np.abs(single - values) <= last_digit / 2).all(axis=1, keepdims=True)
    spacing = np.spacing(single).astype(float)
    # Few digits lie near a float32 whatever the file was, and then both slacks count.
    by_chance = (
        np.where(values > 0, last_digit / spacing.clip(1e-30), 1).clip(max=1).prod(axis=1, keepdims=True) > LEAST_CHANCE
    )
    slack = np.where(was_single & ~by_chance, 0, slack) + np.where(was_single, spacing / 2, 0)
    return np.where(was_single, single, values), slack


def find_blurred(u_in: np.ndarray, slack: np.ndarray, time_slack: np.ndarray) -> np.ndarray:
    """The breaths in which the controller speaks, but with too few digits to be understood."""
    speaks = ((u_in > 0) & (u_in < VALVE_OPEN)).any(axis=1)
    return np.asarray(speaks & (slack.max(axis=1) + time_slack >= TOO_COARSE))


def count_digits(u_in: np.ndarray) -> int:
    """The significant digits of the typical value, in (breaths, steps)."""
    if (u_in.astype(np.float16) == u_in).all():
        return np.finfo(np.float16).precision
    is_free = (u_in > 0) & (u_in < VALVE_OPEN)
    digits = np.log10(u_in[is_free] / undo_rounding(u_in)[1][is_free] / 2)
    return int(np.median(digits) + 1) if len(digits) else 0


def restore_precision(u_in: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, ...]:
    """For (breaths, steps) arrays: `u_in` and the times as near the rig's as can be, and the slack of each."""
    ticks = snap_to_ticks(time)
    on_ticks = np.abs(ticks - time).max(axis=1) < TICK / 4
    time_slack = np.zeros(len(time))
    time_slack[~on_ticks] = undo_rounding(time[~on_ticks])[1].max(axis=1)
    restored, slack = undo_rounding(np.where(u_in < VALVE_OPEN, u_in, 0))
    return np.where(u_in < VALVE_OPEN, restored, u_in), np.where(on_ticks[:, None], ticks, time), slack, time_slack
