"""Finding a breath's gains and target among the 2,640 that the rig used."""

import math

import numpy as np

from ventilator.data.grid import GRID_STEP, LEVEL_COUNT, LOWEST_PRESSURE
from ventilator.data.law import GAINS, TARGETS
from ventilator.recovery.compiled import compute_share, inner
from ventilator.recovery.equations import (
    CLIPPED,
    NO_SEARCH,
    OBSERVED,
    UNEXPLAINED,
    UNKNOWN,
    Control,
    Puzzle,
    compute_slack,
    solve_link,
)
from ventilator.recovery.lines import PAIR_BUDGET, Line, assume_line, follow_line, is_possible
from ventilator.recovery.search import MAX_CHANCE, compute_prior

NEEDED_EVIDENCE = math.log(len(GAINS) ** 2 * len(TARGETS) / MAX_CHANCE)  # nats
CANDIDATES_A_PAIR = 1000  # a pair of steps has one more unknown than a step that follows a known one
LOOSEST_TOLERANCE = 1e-4  # levels; beyond it false leads swamp the search
MAX_POLLS = 100  # leads for which the whole breath is searched
HOP = 37  # steps; a prime, so that every step is visited
SAME = 1e-9  # numbers this close are equal
LARGEST_CHANGE = 400  # levels from one step to the next, in a pair that is used to find the setting
CHANGES = np.arange(-LARGEST_CHANGE, LARGEST_CHANGE + 1.0)
NO_CHANGE_FITS = LARGEST_CHANGE + 1
# The level at which the error is zero, per target.
TARGET_LEVELS = (TARGETS - LOWEST_PRESSURE) / GRID_STEP


@inner
def find_setting(breath: Puzzle, line: Line) -> Control:
    """The setting under this noise, with the steps that prove it decoded. Its target is 0 if none fits.

    Two neighbours that differ by `change` levels fix the later error, which must then lie on the grid:
    u[i] - (1 - s) u[i - 1] = s (kp + ki) error[i] - (1 - s) kp change GRID_STEP
    """
    steps = len(breath.u)
    polls = 0
    before = breath.state.copy()
    for turn in range(steps):
        step = (steps - 1 + HOP * turn) % steps  # hop about, since noise spoils whole stretches
        if step < 2 or breath.state[step] != UNEXPLAINED or breath.state[step - 1] != UNEXPLAINED:
            continue
        if not (is_possible(breath, line, step) and is_possible(breath, line, step - 1)):
            continue
        assume_line(breath, line, step)
        assume_line(breath, line, step - 1)
        share = compute_share(breath.time[step] - breath.time[step - 1])
        news = breath.u[step] - breath.noise[step] - (1 - share) * (breath.u[step - 1] - breath.noise[step - 1])
        noise_slack = breath.noise_slack[step] + breath.noise_slack[step - 1]
        for kp in GAINS:
            for ki in GAINS:
                gains = Control(kp, ki, 0.0)
                slack = compute_slack(breath, gains, step) + compute_slack(breath, gains, step - 1)
                unit = share * (kp + ki) * GRID_STEP
                tolerance = (slack + noise_slack) / unit
                if not tolerance < LOOSEST_TOLERANCE:
                    continue
                error = news / unit  # in levels
                per_change = (1 - share) * kp * GRID_STEP / unit
                for target in range(len(TARGETS)):
                    steady = TARGET_LEVELS[target] - error
                    change = _find_change(steady, per_change, tolerance)
                    if change == NO_CHANGE_FITS:
                        continue
                    setting = Control(kp, ki, TARGETS[target])
                    breath.level[step] = round(steady - change * per_change)
                    breath.level[step - 1] = breath.level[step] - change if kp else UNKNOWN
                    breath.state[step] = breath.state[step - 1] = OBSERVED
                    follow_line(breath, setting, line, NO_SEARCH)
                    if polls < MAX_POLLS and not _is_proven(breath, setting):  # let the other runs of steps vote
                        follow_line(breath, setting, line, PAIR_BUDGET)
                        polls += 1
                    if _is_proven(breath, setting):
                        return setting
                    for i in range(steps):
                        breath.level[i], breath.state[i] = UNKNOWN, before[i]
    return Control(0.0, 0.0, 0.0)


@inner
def _is_proven(breath: Puzzle, setting: Control) -> bool:
    """Whether the steps decoded so far are too many for a fluke, and fit no other setting.

    A pair fixes only kp + ki and kp x change. A third step in a row, if the pressure moves, tells kp itself.
    """
    evidence = 0.0
    has_triple = follows_pair = False
    all_pairs_fit = True
    for step in range(1, len(breath.u)):
        earlier, later = breath.state[step - 1], breath.state[step]
        if earlier != OBSERVED or later != OBSERVED:
            all_pairs_fit &= step == 1 or earlier == CLIPPED or later == CLIPPED
            follows_pair = False
            continue
        chance = solve_link(breath, setting, step - 1, step, NO_SEARCH).chance
        if chance >= MAX_CHANCE:
            return False
        if breath.level[step] != breath.level[step - 1]:  # a steady pressure only repeats the test before it
            tries = len(breath.u) * (1 if follows_pair or not setting.kp else CANDIDATES_A_PAIR)
            evidence += max(0.0, -math.log(chance * tries))
            has_triple |= follows_pair
        follows_pair = True
    return evidence >= NEEDED_EVIDENCE and (has_triple or (all_pairs_fit and not _has_rival(breath, setting)))


@inner
def _has_rival(breath: Puzzle, setting: Control) -> bool:
    """Whether another kp with the same kp + ki explains the separate pairs of an oscillating breath as well."""
    for kp in GAINS[1:]:
        if kp == setting.kp or np.abs(kp + GAINS - setting.kp - setting.ki).min() > SAME:
            continue
        odds = 1.0
        for step in range(1, len(breath.u)):
            if breath.state[step - 1] == breath.state[step] == OBSERVED:
                change = (breath.level[step] - breath.level[step - 1]) * setting.kp / kp
                if abs(change - np.rint(change)) > SAME or not 0 <= breath.level[step] - change < LEVEL_COUNT:
                    odds = 0.0
                elif change:
                    odds *= kp / setting.kp  # under a smaller kp, fitting ours takes luck
                guess, scale = breath.guess[step - 1], breath.guess_scale[step - 1]
                if not math.isnan(guess):
                    ours, theirs = breath.level[step - 1] - guess, breath.level[step] - change - guess
                    odds *= compute_prior(theirs, scale) / compute_prior(ours, scale)
        if odds > MAX_CHANCE:
            return True
    return not setting.kp


@inner
def _find_change(steady: float, per_change: float, tolerance: float) -> int:
    """The non-zero change (any, without kp) that puts `steady - change * per_change` on the grid, or NO_CHANGE_FITS."""
    top = LEVEL_COUNT - 1
    if per_change == 0:
        return 0 if 0 <= steady <= top and abs(steady - np.rint(steady)) <= tolerance else NO_CHANGE_FITS
    # Both steps' levels must exist.
    lowest = math.ceil(max((steady - top) / per_change, (steady - top) / (per_change + 1), -LARGEST_CHANGE))
    highest = math.floor(min(steady / per_change, steady / (per_change + 1), LARGEST_CHANGE))
    changes = CHANGES[lowest + LARGEST_CHANGE : max(lowest, highest + 1) + LARGEST_CHANGE]
    hits = 0
    for i in range(len(changes)):  # the hottest loop: counting without a branch lets it vectorise
        level = steady - changes[i] * per_change
        hits += abs(level - np.rint(level)) <= tolerance
    for change in changes[: len(changes) if hits else 0]:
        level = steady - change * per_change
        if change and abs(level - np.rint(level)) <= tolerance:
            return int(change)
    return NO_CHANGE_FITS
