"""The searches of a rounded file. Each lists many guesses, walks from all of them, and keeps a clear winner."""

import math

import numpy as np

from ventilator.data.grid import GRID_STEP, LEVEL_COUNT
from ventilator.data.law import GAINS, MEMORY, TARGETS, VALVE_OPEN
from ventilator.recovery.compiled import inner, leaf
from ventilator.recovery.equations import (
    AHEAD,
    BACK,
    OBSERVED,
    UNEXPLAINED,
    UNKNOWN,
    Control,
    Puzzle,
    compute_slack,
    expect_level,
    get_caution,
)
from ventilator.recovery.gains import HOP
from ventilator.recovery.lines import Line, is_possible, make_silence
from ventilator.recovery.search import compute_prior, measure_suspicion
from ventilator.recovery.walks import (
    LOOSEST_LANDING,
    RISE_SCALE,
    SURE,
    compute_weights,
    cross_link,
    record_walk,
    to_error,
    walk,
)

SETTING_COST = math.log(len(GAINS) ** 2 * len(TARGETS))  # nats
LEVEL_COST = math.log(LEVEL_COUNT)
CHANGES = np.arange(-150.0, 151.0)  # levels from one step to the next, in the steps that a setting is sought in
LINE_MARGIN = SURE + 1  # a false line costs several rows, and a breath has many places for one
LINE_REACH = 70  # levels to each side of those expected, for the two steps that fix a line


@leaf
def _are_unexplained(breath: Puzzle, one: int, other: int) -> bool:
    if min(one, other) < 1 or max(one, other) >= len(breath.u):
        return False
    for step in range(min(one, other), max(one, other) + 1):  # noqa: SIM110 (numba has no generators)
        if breath.state[step] != UNEXPLAINED:
            return False
    return True


@leaf
def _walk_both_ways(
    breath: Puzzle, setting: Control, line: Line, step: int, level: float, levels: np.ndarray
) -> tuple[float, int, int]:
    """The evidence from steps at which the pressure moves, and the first and last steps proven."""
    levels[step] = int(level)
    ahead = walk(breath, setting, line, step, AHEAD, level, levels)
    back = walk(breath, setting, line, step, BACK, level, levels)
    return ahead.news + back.news, back.end, ahead.end


@inner
def vouch_for_setting(breath: Puzzle, line: Line) -> Control:
    """The setting under this noise, with the run that proves it decoded. Its target is 0 if none is proven."""
    steps = len(breath.u)
    levels = np.full(steps, UNKNOWN)
    for turn in range(steps):
        step = (steps - 2 + HOP * turn) % steps
        if not _are_unexplained(breath, step - 1, step + 1) or not is_possible(breath, line, step):
            continue
        best = runner_up = 0.0
        winner, winning_level = Control(0.0, 0.0, 0.0), 0.0
        for kp in GAINS:
            for ki in GAINS[0 if kp else 1 :]:
                for target in TARGETS:
                    setting = Control(kp, ki, target)
                    level, evidence = _find_middle_level(breath, setting, line, step, levels)
                    if evidence > 0:
                        evidence += _poll_other_runs(breath, setting, line, step, levels)
                    runner_up = max(runner_up, min(best, evidence))
                    if evidence > best:
                        best, winner, winning_level = evidence, setting, level
        if best >= max(SETTING_COST + math.log(steps), runner_up) + SURE:
            evidence, first, last = _walk_both_ways(breath, winner, line, step, winning_level, levels)
            if evidence >= LEVEL_COST + SURE:
                record_walk(breath, winner, line, first, last, levels)
            return winner
    return Control(0.0, 0.0, 0.0)


@leaf
def _poll_other_runs(breath: Puzzle, setting: Control, line: Line, asked: int, levels: np.ndarray) -> float:
    """The evidence from the runs that clipped steps part from this one, as in a breath that oscillates."""
    evidence = 0.0
    for step in range(2, len(breath.u) - 1):
        begins_run = _are_unexplained(breath, step - 1, step + 1) and not _are_unexplained(breath, step - 2, step)
        if begins_run and not _are_unexplained(breath, step, asked):
            evidence += max(0.0, _find_middle_level(breath, setting, line, step, levels)[1])
    return evidence


@leaf
def _find_middle_level(
    breath: Puzzle, setting: Control, line: Line, step: int, levels: np.ndarray
) -> tuple[float, float]:
    """The best level for a step that lands on both its neighbours, and its evidence net of the cost of choosing it."""
    if not setting.kp:
        level = np.rint(cross_link(breath, setting, line, step, BACK, 0.0)[0])
        return level, _walk_both_ways(breath, setting, line, step, level, levels)[0]
    # Each link is a straight line in the levels. So both neighbours follow from the change into this step.
    _, own, carried = compute_weights(breath, setting, step)
    _, next_own, next_carried = compute_weights(breath, setting, step + 1)
    steady = cross_link(breath, setting, line, step - 1, AHEAD, 0.0)[0] * own / (own - carried)
    per_change = carried / (own - carried)
    if not -CHANGES[-1] * per_change < steady < LEVEL_COUNT + CHANGES[-1] * per_change:
        return 0.0, 0.0
    next_offset = cross_link(breath, setting, line, step, AHEAD, 0.0)[0]
    next_slope = next_carried / next_own
    slack = compute_slack(breath, setting, step) + 4 * line.slack
    tolerance = (slack + compute_slack(breath, setting, step - 1)) / ((own - carried) * GRID_STEP)
    next_tolerance = (slack + compute_slack(breath, setting, step + 1)) / (next_own * GRID_STEP)
    if next_tolerance > LOOSEST_LANDING or tolerance > 10 * LOOSEST_LANDING:
        return 0.0, 0.0
    hits = 0
    for i in range(len(CHANGES)):  # the hottest loop: counting without a branch lets it vectorise
        level = steady - CHANGES[i] * per_change
        following = next_offset + next_slope * np.rint(level)
        hits += (abs(level - np.rint(level)) <= tolerance) & (abs(following - np.rint(following)) <= next_tolerance)
    best = best_level = 0.0
    for i in range(len(CHANGES) if hits else 0):
        level = steady - CHANGES[i] * per_change
        following = next_offset + next_slope * np.rint(level)
        lands = abs(following - np.rint(following)) <= next_tolerance and abs(level - np.rint(level)) <= tolerance
        if lands and 0 <= level < LEVEL_COUNT:
            evidence = _walk_both_ways(breath, setting, line, step, np.rint(level), levels)[0] - LEVEL_COST
            if evidence > best:
                best, best_level = evidence, np.rint(level)
    return best_level, best


@inner
def vouch_along_line(breath: Puzzle, setting: Control, line: Line) -> None:
    """Explain the runs of steps that follow this line, from any level that starts one."""
    levels = np.full(len(breath.u), UNKNOWN)
    for step in range(len(breath.u)):
        if not _are_unexplained(breath, step, step + 1) or not is_possible(breath, line, step):
            continue
        best = runner_up = best_level = 0.0
        centre, scale = expect_level(breath, step)
        for level in np.arange(float(LEVEL_COUNT if setting.kp else 1)):
            evidence = walk(breath, setting, line, step, AHEAD, level, levels).evidence
            if evidence and setting.kp:
                evidence += math.log(compute_prior(level - centre, scale))
            elif evidence:
                evidence -= math.log(measure_suspicion(levels[step + 1] - centre, scale))
            runner_up = max(runner_up, min(best, evidence))
            if evidence > best:
                best, best_level = evidence, level
        if best >= runner_up + SURE + math.log(get_caution(breath)):
            _, first, last = _walk_both_ways(breath, setting, line, step, best_level, levels)
            if setting.kp or last > step:
                record_walk(breath, setting, line, first if setting.kp else step, last, levels)


@leaf
def _follow_law(
    breath: Puzzle, setting: Control, step: int, direction: int, output: float, near: float, far: float
) -> float:
    """The controller's output one step on, from this step's output and level and the next level that way."""
    share, own, carried = compute_weights(breath, setting, max(step, step + direction))
    if direction == AHEAD:
        return (1 - share) * output + own * to_error(setting, far) - carried * to_error(setting, near)
    return (output - own * to_error(setting, near if setting.kp else far) + carried * to_error(setting, far)) / (
        1 - share
    )


@inner
def vouch_for_line(breath: Puzzle, setting: Control, anchor: int, direction: int) -> Line:
    """The noise that begins beside an explained step: any two levels give a line, and the steps beyond must follow."""
    one, two = anchor + direction, anchor + 2 * direction
    if breath.state[anchor] != OBSERVED or not _are_unexplained(breath, one, two + direction):
        return make_silence()
    if setting.kp and breath.level[anchor] == UNKNOWN:
        return make_silence()
    lag = 1 if direction == BACK and not setting.kp else 0  # see `cross_link`
    centre, scale = expect_level(breath, one + lag)
    trend = expect_level(breath, two + lag)[0] - centre
    output = breath.u[anchor] - breath.noise[anchor]
    span = breath.time[two] - breath.time[one]
    slack = max(compute_slack(breath, setting, one), compute_slack(breath, setting, two))
    slack += (compute_slack(breath, setting, anchor) + breath.noise_slack[anchor]) / 4  # mostly common to both
    levels = np.full(len(breath.u), UNKNOWN)
    best = runner_up = best_first = best_second = 0.0
    winner = make_silence()
    for first in np.rint(centre) + np.arange(-LINE_REACH, LINE_REACH + 1):
        first_output = _follow_law(breath, setting, anchor, direction, output, float(breath.level[anchor]), first)
        if not 0 < first_output < VALVE_OPEN:
            continue
        for second in np.rint(first + trend) + np.arange(-LINE_REACH, LINE_REACH + 1):
            noise = breath.u[one] - first_output
            next_noise = breath.u[two] - _follow_law(breath, setting, one, direction, first_output, first, second)
            line = Line(breath.time[one], noise, (next_noise - noise) / span, abs(span), slack)
            evidence = walk(breath, setting, line, two, direction, second, levels).evidence
            if evidence:
                evidence += math.log(
                    compute_prior(first - centre, scale) * compute_prior(second - first - trend, RISE_SCALE)
                )
                runner_up = max(runner_up, min(best, evidence))
                if evidence > best:
                    best, best_first, best_second, winner = evidence, first, second, line
    if (
        best < runner_up + LINE_MARGIN
        or not 0 <= min(best_first, best_second) <= max(best_first, best_second) < LEVEL_COUNT
    ):
        return make_silence()
    levels[:] = UNKNOWN
    levels[one + lag] = int(best_first)
    levels[two + lag] = int(best_second)
    record_walk(
        breath, setting, winner, anchor, walk(breath, setting, winner, two, direction, best_second, levels).end, levels
    )
    return winner


@inner
def find_shape(breath: Puzzle, setting: Control, shape: np.ndarray) -> None:
    """Fill in the levels, but for one whole number, of the longest unexplained run under any one line of noise.

    A higher pressure under a higher line looks the same, so no equation can tell that number.
    """
    levels = np.full(len(breath.u), UNKNOWN)
    longest = 0
    start = 1
    while start < len(breath.u):
        end = start
        if _are_unexplained(breath, start, start + 4):
            end = _vouch_for_shape(breath, setting, start, levels)
        if end - start > longest:
            longest = end - start
            shape[:] = math.nan
            for step in range(start, end + 1):
                if levels[step] != UNKNOWN:
                    shape[step] = levels[step] * GRID_STEP
        start = end + (1 if end > start else 2)


@inner
def _vouch_for_shape(breath: Puzzle, setting: Control, start: int, levels: np.ndarray) -> int:
    """The last step of the run from `start`, or `start` if there is none. Two links give the line."""
    base = np.rint(expect_level(breath, start)[0]) + LINE_REACH
    silence = make_silence()
    span = breath.time[start + 2] - breath.time[start + 1]
    share, own, _ = compute_weights(breath, setting, start + 1)
    next_share, next_own, _ = compute_weights(breath, setting, start + 2)
    slack = (compute_slack(breath, setting, start + 1) + compute_slack(breath, setting, start + 2)) * 1.5 / share
    changes = np.arange(-LINE_REACH, 2 * LINE_REACH + 1.0)
    best = runner_up = best_first = best_second = 0.0
    winner = silence
    for first in base + (changes if setting.kp else np.zeros(1)):
        height = (first - cross_link(breath, setting, silence, start, AHEAD, base)[0]) * GRID_STEP * own / share
        quiet = cross_link(breath, setting, silence, start + 1, AHEAD, first)[0]
        for second in first + changes:
            slope = ((second - quiet) * GRID_STEP * next_own / next_share - height) / span
            line = Line(breath.time[start + 1] + MEMORY, height, slope, span, slack)
            evidence = walk(breath, setting, line, start + 2, AHEAD, second, levels).news
            runner_up = max(runner_up, min(best, evidence))
            if evidence > best:
                best, best_first, best_second, winner = evidence, first, second, line
    if best < max(2 * math.log(len(changes)), runner_up) + SURE:
        return start
    levels[start] = int(base) if setting.kp else UNKNOWN
    levels[start + 1] = int(best_first)
    levels[start + 2] = int(best_second)
    return walk(breath, setting, winner, start + 2, AHEAD, best_second, levels).end
