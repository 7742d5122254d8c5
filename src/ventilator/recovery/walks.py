"""Letting a run of steps vouch for a guess that no single equation can prove, as in a rounded file.

The law links each step to the one before, with s for its share:

    u[i] - (1 - s) u[i - 1] = (kp + ki s) error[i] - (1 - s) kp error[i - 1] + s noise(time[i] + MEMORY)

where the noise is a line. So from one level, a walk finds the next, which must land on the grid. Each landing is
evidence: minus the logarithm of the chance that it would land there by luck.
"""

import math
from typing import NamedTuple

import numpy as np

from ventilator.data.grid import GRID_STEP, LEVEL_COUNT, LOWEST_PRESSURE
from ventilator.data.law import MEMORY
from ventilator.recovery.compiled import inner, leaf
from ventilator.recovery.equations import (
    AHEAD,
    OBSERVED,
    UNEXPLAINED,
    UNKNOWN,
    Control,
    Puzzle,
    compute_arithmetic_slack,
    get_caution,
)
from ventilator.recovery.lines import Line, assume_line
from ventilator.recovery.search import MAX_CHANCE, measure_suspicion

SURE = -math.log(MAX_CHANCE)  # nats
LOOSEST_LANDING = 0.03  # levels
RISE_SCALE = 6.0  # levels; how far a change usually is from the one before


class Walk(NamedTuple):
    evidence: float  # nats
    news: float  # the part of it from steps at which the pressure moved
    end: int  # the last step that the steps up to it prove, given the start
    last: int  # the last step that landed


@leaf
def compute_weights(breath: Puzzle, setting: Control, step: int) -> tuple[float, float, float]:
    """For the link into a step: its share, and the weights of its own error and of the one before."""
    share = breath.gain[step] * breath.decay[step]
    return share, setting.kp + setting.ki * share, (1 - share) * setting.kp


@inner
def to_error(setting: Control, level: float) -> float:
    return setting.target - LOWEST_PRESSURE - level * GRID_STEP


@leaf
def cross_link(
    breath: Puzzle, setting: Control, line: Line, step: int, direction: int, level: float
) -> tuple[float, float]:
    """From a step and its level, the next level that way and its tolerance. Without kp it is the later step's."""
    later = max(step, step + direction)
    share, own, carried = compute_weights(breath, setting, later)
    elapsed = breath.time[later] + MEMORY - line.time
    total = breath.u[later] - (1 - share) * breath.u[later - 1] - share * (line.height + line.slope * elapsed)
    known = to_error(setting, level)
    if direction == AHEAD or not setting.kp:
        weight = own
        error = (total + carried * known) / own
    else:
        weight = carried
        error = (own * known - total) / carried
    # A time that is off by a little moves the integral term by that much of its own change.
    integral_change = breath.u[later] - breath.u[later - 1] - direction * setting.kp * (error - known)
    slack = breath.slack[later] + breath.slack[later - 1] + 2 * compute_arithmetic_slack(setting)
    slack += 2 * breath.time_slack * (abs(integral_change) / share / MEMORY + 2 * abs(line.slope))
    slack += share * line.slack * (abs(elapsed) + abs(elapsed - line.span)) / line.span
    return (to_error(setting, 0.0) - error) / GRID_STEP, slack / (weight * GRID_STEP)


@leaf
def walk(
    breath: Puzzle, setting: Control, line: Line, start: int, direction: int, level: float, levels: np.ndarray
) -> Walk:
    """Go on over unexplained steps while they land, and note their levels in `levels`."""
    evidence = news = unproven = change = 0.0
    step = end = start
    first = 1 if setting.kp else 0  # at step 0 the target is still rising
    while first <= step + direction < len(breath.u) and breath.state[step + direction] == UNEXPLAINED:
        found, tolerance = cross_link(breath, setting, line, step, direction, level)
        nearest = np.rint(found)
        if not (abs(found - nearest) <= tolerance < LOOSEST_LANDING and 0 <= nearest < LEVEL_COUNT):
            break
        levels[step + direction if setting.kp else max(step, step + direction)] = int(nearest)
        step += direction
        landing = -math.log(2 * tolerance)
        if nearest != level and nearest != level - change:  # a level seen just before only repeats that test
            news += landing
            evidence += landing
        elif step == start + direction:
            evidence += landing
        unproven += landing
        if step != start + direction:
            unproven -= math.log(measure_suspicion(nearest - level - change, RISE_SCALE))
            change = nearest - level
        level = nearest
        if unproven >= SURE + math.log(get_caution(breath)):
            end = step
            unproven = 0.0
    return Walk(evidence, news, end, step)


@leaf
def record_walk(breath: Puzzle, setting: Control, line: Line, one: int, other: int, levels: np.ndarray) -> None:
    """Take the steps from one to the other as explained by this line."""
    first = min(one, other)
    for step in range(first, max(one, other) + 1):
        if (setting.kp or step > first) and levels[step] != UNKNOWN:
            breath.level[step] = levels[step]
        if breath.state[step] == UNEXPLAINED:
            assume_line(breath, line, step)
            breath.state[step] = OBSERVED
