"""What the controller still says about the steps that were not recovered."""

import math

import numpy as np

from ventilator.data.grid import GRID_STEP, LOWEST_PRESSURE
from ventilator.data.law import VALVE_OPEN
from ventilator.recovery.compiled import inner
from ventilator.recovery.equations import (
    AHEAD,
    BACK,
    BARE_NOISE,
    CLIPPED,
    FIRST_STEP,
    OBSERVED,
    UNKNOWN,
    Control,
    Puzzle,
    compute_integral,
    find_observed,
)

# SIDE: +1 where the controller rests at 0, so that the pressure is at least BOUND; -1 where it is fully open.
# GAP_MEAN: a gap's weighted mean pressure, from the integral on both sides. Pressures are NaN where unknown.
SIDE, BOUND, GAP_MEAN = range(3)


@inner
def write_clues(breath: Puzzle, setting: Control, clues: np.ndarray) -> None:
    """Fill `clues`, (steps, 3)."""
    kp, ki, target = setting
    integral = math.nan if ki else 0.0
    pressure = math.nan
    for step in range(len(breath.u)):
        is_wide_open = breath.state[step] == CLIPPED and breath.u[step] > VALVE_OPEN / 2
        is_limited = breath.state[step] == CLIPPED or breath.state[step] == BARE_NOISE
        side = 1 if is_limited else 0
        clues[step, SIDE] = -1 if is_wide_open else side
        if not target:
            continue
        share = breath.gain[step] * breath.decay[step]
        if breath.level[step] != UNKNOWN:
            pressure = LOWEST_PRESSURE + breath.level[step] * GRID_STEP
        if is_limited and step:
            # Exact at a gap's first step. Further in, the integral assumes the nearest pressure within bounds.
            limit = VALVE_OPEN if is_wide_open else 0.0
            bound = target - (limit - (1 - share) * integral) / (kp + ki * share)
            clues[step, BOUND] = bound
            if breath.level[step] == UNKNOWN and (bound - pressure) * clues[step, SIDE] > 0:
                pressure = bound
        if breath.state[step] == OBSERVED:
            integral = compute_integral(breath, setting, step, step)
            _write_gap_mean(breath, setting, step, clues)
        elif ki:
            integral += share * (ki * (target - pressure) - integral)


@inner
def find_first_integral(breath: Puzzle, setting: Control) -> float:
    """In cmH2O of error; NaN if unknown."""
    anchor = FIRST_STEP if breath.state[0] == OBSERVED else find_observed(breath, FIRST_STEP, AHEAD)
    if anchor == UNKNOWN or not setting.ki:
        return math.nan
    return compute_integral(breath, setting, anchor, FIRST_STEP) / setting.ki


@inner
def _write_gap_mean(breath: Puzzle, setting: Control, end: int, clues: np.ndarray) -> None:
    start = find_observed(breath, end, BACK)
    if start == UNKNOWN or not setting.ki:
        return
    added = compute_integral(breath, setting, end, end) / breath.decay[end]
    added -= compute_integral(breath, setting, start, start) / breath.decay[start]
    total = -added / setting.ki
    weight = 0.0
    for step in range(start + 1, end + 1):
        total += breath.gain[step] * setting.target
        if breath.level[step] == UNKNOWN:
            weight += breath.gain[step]
        else:
            total -= breath.gain[step] * (LOWEST_PRESSURE + breath.level[step] * GRID_STEP)
    for step in range(start + 1, end + 1):
        if breath.level[step] == UNKNOWN:
            clues[step, GAP_MEAN] = total / weight
