"""Noise is made of straight lines (none at all is one too). Finding them, and decoding the steps along them."""

from typing import Any, NamedTuple

import numpy as np

from ventilator.rig.compiled import inner
from ventilator.rig.equations import (
    AHEAD,
    BACK,
    BARE_NOISE,
    NO_SEARCH,
    OBSERVED,
    OPEN,
    UNKNOWN,
    Breath,
    Setting,
    compute_error,
    compute_integral,
    compute_slack,
    find_observed,
    is_usable,
    link_steps,
    solve_equation,
)
from ventilator.rig.law import VALVE_OPEN
from ventilator.rig.search import MAX_CHANCE

PAIR_BUDGET: Any = np.int64(2000)  # lets two unknowns range over the whole grid


class Line(NamedTuple):
    """The noise through two points `span` seconds apart, each good to `slack`."""

    time: float
    height: float
    slope: float
    span: float
    slack: float


@inner
def make_silence() -> Line:
    return Line(0.0, 0.0, 0.0, 1.0, 0.0)


@inner
def assume_line(breath: Breath, line: Line, step: int) -> bool:
    """Record this line's noise for a step. False if that is impossible: the noise never changes sign."""
    elapsed = breath.time[step] - line.time
    breath.noise[step] = line.height + line.slope * elapsed
    breath.noise_slack[step] = line.slack * (abs(elapsed) + abs(elapsed - line.span)) / line.span
    return bool(breath.noise[step] * line.height >= 0 and 0 < breath.u[step] - breath.noise[step] < VALVE_OPEN)


@inner
def follow_line(breath: Breath, setting: Setting, line: Line, budget: int) -> None:
    """Explain every step that this line can: from a step already explained, or as one of a fresh pair."""
    steps = len(breath.u)
    for direction in (1, -1):
        for step in range(steps) if direction == 1 else range(steps - 1, -1, -1):
            if not is_usable(breath, setting, step):
                continue
            possible = assume_line(breath, line, step)
            if line.slope and abs(breath.u[step] - breath.noise[step]) <= breath.slack + breath.noise_slack[step]:
                breath.state[step] = BARE_NOISE
                continue
            if not possible:
                continue
            anchor, partner, chance = find_observed(breath, step, -direction), step + direction, 1.0
            if anchor != UNKNOWN:
                # Beyond an unexplained step, this one is too likely to be noisy to spend a search on.
                effort = NO_SEARCH if _is_open_between(breath, anchor, step) else budget
                chance = link_steps(breath, setting, anchor, step, effort)
            if chance >= MAX_CHANCE and budget and direction == 1 and is_usable(breath, setting, partner):
                anchor = partner
                if assume_line(breath, line, partner):
                    chance = link_steps(breath, setting, partner, step, PAIR_BUDGET)
            if chance < MAX_CHANCE:
                breath.state[step] = breath.state[anchor] = OBSERVED


@inner
def find_bare_line(breath: Breath, start: int) -> Line:
    """While the controller rests at 0, `u` is the noise itself: a straight run from `start` gives the line away."""
    u, time, slack = breath.u, breath.time, breath.slack + 3e-14
    end = start
    while end + 1 < len(u) and breath.state[end] == OPEN and breath.state[end + 1] == OPEN:
        along = (time[end] - time[start]) / (time[end + 1] - time[start])
        if abs(u[start] + along * (u[end + 1] - u[start]) - u[end]) > 2 * slack:
            break
        end += 1
    if end - start < 2 or slack > 1e-5:
        return make_silence()
    span = time[end] - time[start]
    return Line(time[start], u[start], (u[end] - u[start]) / span, span, slack)


@inner
def find_hidden_line(breath: Breath, setting: Setting, start: int, mirrored: Line, budget: int) -> Line:
    """Find levels that put three steps' noise in line or, for a triangle's other side, two on the opposite slope."""
    end = start + (1 if mirrored.slope else 2)
    for step in range(start, end + 1):
        if not is_usable(breath, setting, step):
            return make_silence()
    span = breath.time[end] - breath.time[start]
    for anchor in (find_observed(breath, start, BACK), find_observed(breath, end, AHEAD)):
        if anchor == UNKNOWN or _is_open_between(breath, anchor, start if anchor < start else end):
            continue
        mix, noise, slack = np.zeros(len(breath.u)), -mirrored.slope * span, 2 * mirrored.slack * span / mirrored.span
        if mirrored.slope:
            mix[start], mix[end] = -1, 1
        else:
            along = (breath.time[start + 1] - breath.time[start]) / span
            mix[start], mix[start + 1], mix[end] = 1 - along, -1, along
        if solve_equation(breath, setting, mix, anchor, noise, slack, budget) >= MAX_CHANCE:
            continue
        slack = 3 * compute_slack(breath, setting) + 2 * breath.noise_slack[anchor]
        for step in range(start, end + 1):
            output = compute_integral(breath, setting, anchor, step)
            if setting.kp:
                output += setting.kp * compute_error(breath, setting, step, breath.level[step])
            breath.noise[step], breath.noise_slack[step], breath.state[step] = breath.u[step] - output, slack, OBSERVED
        return Line(
            breath.time[start], breath.noise[start], (breath.noise[end] - breath.noise[start]) / span, span, slack
        )
    return make_silence()


@inner
def _is_open_between(breath: Breath, one: int, other: int) -> bool:
    for step in range(min(one, other) + 1, max(one, other)):  # noqa: SIM110 (numba has no generators)
        if breath.state[step] == OPEN:
            return True
    return False
