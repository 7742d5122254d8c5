"""A breath's phase: how long before its first row it began."""

import numpy as np

from ventilator.data.breaths import Breaths
from ventilator.rig.law import TAIL_HEIGHT, TAIL_START, invert_tail

TAIL_STEPS = (50, 53, 56)  # early in the tail at any of the rig's rates, where it is steepest
LONGEST_PHASE = 0.1  # s


def find_phase(breaths: Breaths, chosen: np.ndarray) -> np.ndarray:
    """In seconds, read from `u_in` while breathing out. NaN for a breath without that tail."""
    rows = np.minimum(breaths.starts[chosen, None] + TAIL_STEPS, breaths.starts[chosen + 1, None] - 1)
    u_in, time = breaths.u_in[rows], breaths.time_step[rows]
    in_tail = (u_in > 0) & (u_in < TAIL_HEIGHT) & (time > TAIL_START)
    phases = invert_tail(np.where(in_tail, u_in, np.nan)) - time
    agreed = (np.ptp(phases, axis=1) < 1e-3) & (phases[:, 0] > -1e-3) & (phases[:, 0] < LONGEST_PHASE)
    return np.where(agreed, phases[:, 0], np.nan)
