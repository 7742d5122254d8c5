"""Noise is made of straight lines (none at all is one too). Finding them, and decoding the steps along them."""

from typing import Any, NamedTuple

import numpy as np

from ventilator.data.law import VALVE_OPEN
from ventilator.recovery.compiled import inner, leaf
from ventilator.recovery.equations import (
    AHEAD,
    ARITHMETIC_SLACK,
    BACK,
    BARE_NOISE,
    NO_SEARCH,
    OBSERVED,
    UNEXPLAINED,
    UNKNOWN,
    Control,
    Puzzle,
    compute_error,
    compute_integral,
    compute_slack,
    find_observed,
    is_sure,
    is_usable,
    record_if_sure,
    solve_equation,
    solve_link,
)

PAIR_BUDGET: Any = np.int64(2000)  # lets two unknowns range over the whole grid
STEEPEST_NOISE = 1000.0  # u a second
LOOSEST_BARE_SLACK = 1e-5  # beyond it, a smooth stretch of u could pass for a straight one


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


@leaf
def assume_line(breath: Puzzle, line: Line, step: int) -> None:
    """Take this line's noise as a step's."""
    elapsed = breath.time[step] - line.time
    breath.noise[step] = line.height + line.slope * elapsed
    breath.noise_slack[step] = line.slack * (abs(elapsed) + abs(elapsed - line.span)) / line.span


@leaf
def is_possible(breath: Puzzle, line: Line, step: int) -> bool:
    """The noise never changes sign, and what is left of u must be an output that is not clipped."""
    noise = line.height + line.slope * (breath.time[step] - line.time)
    return bool(noise * line.height >= 0 and 0 < breath.u[step] - noise < VALVE_OPEN)


@inner
def follow_line(breath: Puzzle, setting: Control, line: Line, budget: int) -> None:
    """Explain every step that this line can: from a step already explained, or as one of a fresh pair."""
    steps = len(breath.u)
    for direction in (1, -1):
        for step in range(steps) if direction == 1 else range(steps - 1, -1, -1):
            if not is_usable(breath, setting, step):
                continue
            assume_line(breath, line, step)
            if line.slope and abs(breath.u[step] - breath.noise[step]) <= breath.slack[step] + breath.noise_slack[step]:
                breath.state[step] = BARE_NOISE
                continue
            if not is_possible(breath, line, step):
                continue
            anchor = find_observed(breath, step, -direction)
            if anchor != UNKNOWN:
                # Beyond an unexplained step, this one is too likely to be noisy to spend a search on.
                effort = NO_SEARCH if _is_unexplained_between(breath, anchor, step) else budget
                _observe_link(breath, setting, anchor, step, effort)
            partner = step + 1
            may_pair = budget and direction == 1 and breath.state[step] != OBSERVED
            if may_pair and is_usable(breath, setting, partner) and is_possible(breath, line, partner):
                assume_line(breath, line, partner)
                _observe_link(breath, setting, partner, step, PAIR_BUDGET)


@inner
def _observe_link(breath: Puzzle, setting: Control, anchor: int, step: int, budget: int) -> None:
    solution = solve_link(breath, setting, anchor, step, budget)
    record_if_sure(breath, solution)
    if is_sure(solution):
        breath.state[step] = breath.state[anchor] = OBSERVED


@inner
def find_bare_line(breath: Puzzle, start: int) -> Line:
    """While the controller rests at 0, `u` is the noise itself: a straight run from `start` gives the line away."""
    u, time = breath.u, breath.time
    slack = breath.slack.max() + breath.time_slack * STEEPEST_NOISE + 2 * ARITHMETIC_SLACK
    end = start
    while end + 1 < len(u) and breath.state[end] == UNEXPLAINED and breath.state[end + 1] == UNEXPLAINED:
        along = (time[end] - time[start]) / (time[end + 1] - time[start])
        if abs(u[start] + along * (u[end + 1] - u[start]) - u[end]) > 2 * slack:
            break
        end += 1
    if end - start < 2 or slack > LOOSEST_BARE_SLACK:
        return make_silence()
    span = time[end] - time[start]
    return Line(time[start], u[start], (u[end] - u[start]) / span, span, slack)


@inner
def find_hidden_line(breath: Puzzle, setting: Control, start: int, mirrored: Line, budget: int) -> Line:
    """Find levels that put three steps' noise in line or, for a triangle's other side, two on the opposite slope."""
    end = start + (1 if mirrored.slope else 2)
    for step in range(start, end + 1):
        if not is_usable(breath, setting, step):
            return make_silence()
    span = breath.time[end] - breath.time[start]
    for anchor in (find_observed(breath, start, BACK), find_observed(breath, end, AHEAD)):
        if anchor == UNKNOWN or _is_unexplained_between(breath, anchor, start if anchor < start else end):
            continue
        mix = np.zeros(len(breath.u))
        noise = -mirrored.slope * span
        slack = 2 * mirrored.slack * span / mirrored.span
        if mirrored.slope:
            mix[start], mix[end] = -1, 1
        else:
            along = (breath.time[start + 1] - breath.time[start]) / span
            mix[start], mix[start + 1], mix[end] = 1 - along, -1, along
        solution = solve_equation(breath, setting, mix, anchor, noise, slack, budget)
        if not is_sure(solution):
            continue
        record_if_sure(breath, solution)
        slack = (
            3 * max(compute_slack(breath, setting, start), compute_slack(breath, setting, end))
            + 2 * breath.noise_slack[anchor]
        )
        for step in range(start, end + 1):
            output = compute_integral(breath, setting, anchor, step)
            if setting.kp:
                output += setting.kp * compute_error(breath, setting, step, breath.level[step])
            breath.noise[step] = breath.u[step] - output
            breath.noise_slack[step] = slack
            breath.state[step] = OBSERVED
        return Line(
            breath.time[start], breath.noise[start], (breath.noise[end] - breath.noise[start]) / span, span, slack
        )
    return make_silence()


@leaf
def _is_unexplained_between(breath: Puzzle, one: int, other: int) -> bool:
    for step in range(min(one, other) + 1, max(one, other)):  # noqa: SIM110 (numba has no generators)
        if breath.state[step] == UNEXPLAINED:
            return True
    return False
