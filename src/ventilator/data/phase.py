"""The fixed tail of `u_in` while breathing out, and the phase that it gives away."""

import numpy as np

from ventilator.data.breaths import Breaths

TAIL_START = 1.5  # s
TAIL_HEIGHT = 5.0
TAIL_RATE = 5.0  # 1/s
TAIL_STEPS = (50, 53, 56)  # early in the tail at any of the rig's rates, where it is steepest
LONGEST_PHASE = 0.1  # s


def compute_tail(clock: np.ndarray) -> np.ndarray:
    """`u_in` at `clock` seconds after the breath began."""
    return TAIL_HEIGHT * (1 - np.exp(-TAIL_RATE * np.maximum(clock - TAIL_START, 0)))


def invert_tail(u_in: np.ndarray) -> np.ndarray:
    """The clock at which the tail has this height."""
    return TAIL_START - np.log1p(-u_in / TAIL_HEIGHT) / TAIL_RATE


def find_phase(breaths: Breaths, chosen: np.ndarray) -> np.ndarray:
    """How many seconds before its first row each breath began. NaN for a breath without the tail."""
    rows = np.minimum(breaths.starts[chosen, None] + TAIL_STEPS, breaths.starts[chosen + 1, None] - 1)
    u_in, time = breaths.u_in[rows], breaths.time_step[rows]
    in_tail = (u_in > 0) & (u_in < TAIL_HEIGHT) & (time > TAIL_START)
    phases = invert_tail(np.where(in_tail, u_in, np.nan)) - time
    agreed = (np.ptp(phases, axis=1) < 1e-3) & (phases[:, 0] > -1e-3) & (phases[:, 0] < LONGEST_PHASE)
    return np.where(agreed, phases[:, 0], np.nan)
