"""Rounded breaths whose controller is clipped so often that only pairs of steps are left.

Such gains never come with noise. So the true levels fit every run, and if they alone do, that proves them.
"""

import math

import numpy as np

from ventilator.data.grid import GRID_STEP, LEVEL_COUNT
from ventilator.data.law import GAINS, NOISY_GAINS, TARGETS
from ventilator.recovery.compiled import inner, leaf
from ventilator.recovery.equations import AHEAD, UNEXPLAINED, UNKNOWN, Control, Puzzle
from ventilator.recovery.lines import make_silence
from ventilator.recovery.vouching import SETTING_COST
from ventilator.recovery.walks import SURE, record_walk, to_error, walk

LARGEST_INTEGRAL = 25.0  # cmH2O of error
NOISY_KP = max(kp for kp, _ in NOISY_GAINS.values())  # larger ones oscillate, and have no noise


@leaf
def _find_run_end(breath: Puzzle, start: int) -> int:
    """The last step of the unexplained run that begins at `start`; `start` if none begins there."""
    if breath.state[start] != UNEXPLAINED or (start > 1 and breath.state[start - 1] == UNEXPLAINED):
        return start
    end = start
    while end + 1 < len(breath.u) and breath.state[end + 1] == UNEXPLAINED:
        end += 1
    return end


@leaf
def _fit_run(breath: Puzzle, setting: Control, start: int, end: int, levels: np.ndarray) -> tuple[int, int, float]:
    """How many first levels fit the whole run, the last of them, and the evidence that any does."""
    without_integral = (to_error(setting, 0.0) - breath.u[start] / setting.kp) / GRID_STEP
    reach = 1 + setting.ki * LARGEST_INTEGRAL / setting.kp / GRID_STEP
    candidates = range(max(0, int(without_integral - reach)), min(LEVEL_COUNT, int(without_integral + reach) + 1))
    fits = 0
    found = UNKNOWN
    evidence = 0.0
    for level in candidates:
        path = walk(breath, setting, make_silence(), start, AHEAD, float(level), levels)
        if path.last == end:
            fits += 1
            found = level
            evidence = path.evidence - math.log(len(candidates))
    return fits, found, evidence


@inner
def vouch_for_oscillation(breath: Puzzle) -> Control:
    """The one setting that fits all the runs. Its target is 0 if there is none."""
    levels = np.full(len(breath.u), UNKNOWN)
    ends = [_find_run_end(breath, start) for start in range(len(breath.u))]
    runs = [(start, ends[start]) for start in range(1, len(breath.u)) if ends[start] > start]
    best = runner_up = 0.0
    winner = Control(0.0, 0.0, 0.0)
    for kp in GAINS[GAINS > NOISY_KP]:
        for ki in GAINS:
            for target in TARGETS:
                evidence = 0.0
                for start, end in runs:
                    fits, _, more = _fit_run(breath, Control(kp, ki, target), start, end, levels)
                    evidence = evidence + more if fits else 0.0
                    if not fits:
                        break
                runner_up = max(runner_up, min(best, evidence))
                if evidence > best:
                    best, winner = evidence, Control(kp, ki, target)
    return winner if best >= max(SETTING_COST, runner_up) + SURE else Control(0.0, 0.0, 0.0)


@inner
def explain_quiet_runs(breath: Puzzle, setting: Control) -> None:
    levels = np.full(len(breath.u), UNKNOWN)
    for start in range(1, len(breath.u) if setting.kp > NOISY_KP else 0):
        end = _find_run_end(breath, start)
        if end > start:
            fits, level, _ = _fit_run(breath, setting, start, end, levels)
            if fits == 1:
                levels[start] = level
                walk(breath, setting, make_silence(), start, AHEAD, float(level), levels)
                record_walk(breath, setting, make_silence(), start, end, levels)
