"""One breath being decoded, and the equations that its steps put on its pressures.

Unrolled, the law says of each step j at which the controller is not clipped:

    u[j] - noise[j] = kp error[j] + decay[j] (start + ki * sum(gain[l] error[l] for l in 1..j))

`start` is unknown. So an equation is a weighted sum of such steps in which `start` cancels.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ventilator.data.grid import GRID_STEP, LEVEL_COUNT, LOWEST_PRESSURE
from ventilator.data.law import MEMORY, VALVE_OPEN
from ventilator.recovery.compiled import compute_rising_target, compute_share, inner, leaf
from ventilator.recovery.search import MAX_CHANCE, measure_suspicion, solve_levels

UNKNOWN = -1
# What is known of a step's u.
UNEXPLAINED = 0
CLIPPED = 1  # it is 0 or 100
OBSERVED = 2  # it is the controller's output plus known noise
BARE_NOISE = 3  # it is noise alone, while the controller rests

CLIPPING_MARGIN = 1e-9
# What float64 arithmetic, the rig's and ours, adds to u; measured on real breaths.
ARITHMETIC_SLACK = 1.5e-14  # for each unit of 1 + kp
INTEGRAL_SLACK = 5e-15  # for each unit of ki
NEGLIGIBLE_CHANCE = 1e-8
FINE_TIME = 1e-8  # s
ROUNDED_TIME_CAUTION = 5.0
LARGEST_ERROR = 20.0  # cmH2O, nearly always
USUAL_SHARE = 1 / 16  # of the newest error in the integral
# The prior without a model, in levels.
USUAL_LEVEL = 280.0
LEVEL_SPREAD = 120.0
USUAL_CHANGE = 20.0  # from one step to the next
USUAL_CHANGE_WEIGHT = 0.01  # against 1/4 for the change between the nearest two steps
MAX_UNKNOWNS = 12
# numba compiles a function anew for each plain integer constant that it is given; not so for these.
BACK, AHEAD = np.array([-1, 1], np.int64)
FIRST_STEP: Any = np.int64(0)
NO_SEARCH: Any = np.int64(0)
NO_START: Any = np.int64(-1)  # in place of an anchor


class Control(NamedTuple):
    """The controller's setting."""

    kp: float
    ki: float
    target: float


class Puzzle(NamedTuple):
    """One breath being decoded. Arrays have one entry per scored step, and the last four are the findings."""

    u: np.ndarray
    time: np.ndarray
    decay: np.ndarray
    gain: np.ndarray
    slack: np.ndarray  # how far rounding may have moved u
    time_slack: float  # and the times
    phase: float  # s; NaN if unknown
    guess: np.ndarray  # a model's levels; NaN without one
    guess_scale: np.ndarray
    level: np.ndarray
    state: np.ndarray
    noise: np.ndarray
    noise_slack: np.ndarray


class Solution(NamedTuple):
    chance: float  # that it is a fluke; 1 if there is none
    steps: np.ndarray
    levels: np.ndarray


@inner
def make_breath(
    u: np.ndarray,
    time: np.ndarray,
    slack: np.ndarray,
    time_slack: float,
    phase: float,
    guess: np.ndarray,
    guess_scale: np.ndarray,
) -> Puzzle:
    steps = len(u)
    decay, gain = np.zeros(steps), np.zeros(steps)
    decay[0] = 1
    for i in range(1, steps):
        share = compute_share(time[i] - time[i - 1])
        decay[i] = decay[i - 1] * (1 - share)
        gain[i] = share / decay[i]
    level, state = np.zeros(steps, np.int64), np.zeros(steps, np.int64)
    breath = Puzzle(
        u,
        time,
        decay,
        gain,
        slack,
        time_slack,
        phase,
        guess,
        guess_scale,
        level,
        state,
        np.zeros(steps),
        np.zeros(steps),
    )
    for i in range(steps):
        state[i] = UNEXPLAINED if CLIPPING_MARGIN < u[i] < VALVE_OPEN - CLIPPING_MARGIN else CLIPPED
        level[i] = UNKNOWN
    return breath


@leaf
def is_usable(breath: Puzzle, setting: Control, step: int) -> bool:
    """Whether an unexplained step can enter an equation. At step 0 the target is known only with the phase."""
    if not 0 <= step < len(breath.u) or breath.state[step] != UNEXPLAINED:
        return False
    return step > 0 or setting.kp == 0 or not math.isnan(breath.phase)


@leaf
def find_observed(breath: Puzzle, step: int, direction: int) -> int:
    """The nearest observed step BACK or AHEAD from this one."""
    step += direction
    while 0 <= step < len(breath.u):
        if breath.state[step] == OBSERVED:
            return step
        step += direction
    return UNKNOWN


@leaf
def compute_error(breath: Puzzle, setting: Control, step: int, level: float) -> float:
    target = setting.target if step else compute_rising_target(setting.target, breath.time[0] + breath.phase)
    return float(target - (LOWEST_PRESSURE + level * GRID_STEP))


@inner
def compute_arithmetic_slack(setting: Control) -> float:
    return ARITHMETIC_SLACK * (1 + setting.kp) + INTEGRAL_SLACK * setting.ki


@leaf
def compute_slack(breath: Puzzle, setting: Control, step: int) -> float:
    """How far rounding and float64 arithmetic may have moved a step's u from what the law gives for its time."""
    drift = (setting.ki * LARGEST_ERROR + breath.u[step]) / MEMORY  # of the integral term, a second
    return float(breath.slack[step] + compute_arithmetic_slack(setting) + breath.time_slack * drift)


@leaf
def get_caution(breath: Puzzle) -> float:
    """With rounded times most steps are barely proven, so that flukes add up. Each is then held to more."""
    return ROUNDED_TIME_CAUTION if breath.time_slack >= FINE_TIME else 1.0


@leaf
def compute_integral(breath: Puzzle, setting: Control, anchor: int, step: int) -> float:
    """The integral term at `step`, carried from an observed step. NaN if a level on the way is unknown."""
    if setting.ki == 0:
        return 0.0
    term = breath.u[anchor] - breath.noise[anchor]
    if setting.kp:
        if breath.level[anchor] == UNKNOWN:
            return math.nan
        term -= setting.kp * compute_error(breath, setting, anchor, breath.level[anchor])
    added = 0.0
    for i in range(min(anchor, step) + 1, max(anchor, step) + 1):
        if breath.level[i] == UNKNOWN:
            return math.nan
        added += setting.ki * breath.gain[i] * compute_error(breath, setting, i, breath.level[i])
    return float(breath.decay[step] * (term / breath.decay[anchor] + (added if step > anchor else -added)))


@inner
def solve_equation(
    breath: Puzzle, setting: Control, mix: np.ndarray, anchor: int, noise: float, noise_slack: float, budget: int
) -> Solution:
    """Solve for the levels that `mix @ u` depends on, given `noise`, the same mix of the steps' noise.

    `anchor`, whose noise is known, joins the mix with the weight that cancels `start`; with NO_START, that is
    taken to be 0. A `budget` of NO_SEARCH allows one unknown only. Nothing is recorded in the breath.
    """
    steps = len(mix)
    first = last = max(anchor, 0)
    carried = 0.0
    for i in range(steps):
        if mix[i]:
            first = min(first, i)
            last = max(last, i)
            carried += mix[i] * breath.decay[i]
    total = -noise
    tolerance = noise_slack
    if anchor != NO_START:
        mix[anchor] = -carried / breath.decay[anchor]
        total -= mix[anchor] * breath.noise[anchor]
        tolerance += abs(mix[anchor]) * breath.noise_slack[anchor]

    unknown = np.zeros(MAX_UNKNOWNS, np.int64)
    weights = np.zeros(MAX_UNKNOWNS)
    count = 0
    carried = 0.0
    for i in range(last, first - 1, -1):
        total += mix[i] * breath.u[i]
        tolerance += abs(mix[i]) * compute_slack(breath, setting, i)
        carried += mix[i] * breath.decay[i]
        weight = setting.kp * mix[i] + (setting.ki * breath.gain[i] * carried if i > first else 0.0)
        if weight == 0:
            continue
        total -= weight * compute_error(breath, setting, i, max(breath.level[i], 0))
        if breath.level[i] == UNKNOWN:
            if count == (MAX_UNKNOWNS if budget else 1):
                return Solution(1.0, unknown[:0], unknown[:0])
            unknown[count], weights[count] = i, -weight * GRID_STEP
            count += 1

    if count > 1:
        centres, scales = np.zeros(count), np.zeros(count)
        for i in range(count):
            centres[i], scales[i] = expect_level(breath, unknown[i])
        levels, chance = solve_levels(weights[:count], total, tolerance, centres, scales, budget)
        return Solution(chance, unknown[:count], levels)
    # With no unknown it is a mere check, held to the standard of a step that has one.
    weight = weights[0] if count else GRID_STEP * (setting.kp + setting.ki * USUAL_SHARE)
    level = np.rint(total / weight) if count else 0.0
    if not (0 <= level < LEVEL_COUNT and abs(total - level * weight) <= tolerance):
        return Solution(1.0, unknown[:0], unknown[:0])
    chance = 2 * tolerance / abs(weight)
    if count and chance > NEGLIGIBLE_CHANCE:
        centre, scale = expect_level(breath, unknown[0])
        chance *= measure_suspicion(level - centre, scale) * get_caution(breath)
    return Solution(chance, unknown[:count], np.full(count, int(level)))


@inner
def solve_link(breath: Puzzle, setting: Control, anchor: int, step: int, budget: int) -> Solution:
    """Solve for the levels from `anchor` to `step`, taking the noise recorded for both as true."""
    mix = np.zeros(len(breath.u))
    mix[step] = 1
    return solve_equation(breath, setting, mix, anchor, breath.noise[step], breath.noise_slack[step], budget)


@inner
def is_sure(solution: Solution) -> bool:
    return solution.chance < MAX_CHANCE


@inner
def record_if_sure(breath: Puzzle, solution: Solution) -> None:
    if is_sure(solution):
        for i in range(len(solution.steps)):
            breath.level[solution.steps[i]] = solution.levels[i]


@leaf
def expect_level(breath: Puzzle, step: int) -> tuple[float, float]:
    """Centre and scale of the prior: the model's guess, or else what the known neighbours suggest."""
    if not math.isnan(breath.guess[step]):
        return breath.guess[step], breath.guess_scale[step]
    before = after = previous = UNKNOWN
    evidence = USUAL_CHANGE_WEIGHT
    roughness = USUAL_CHANGE * evidence
    for i in range(len(breath.u)):
        if breath.level[i] == UNKNOWN:
            continue
        if previous != UNKNOWN:
            nearness = 1 / (1 + min(abs(i - step), abs(previous - step))) ** 2
            roughness += nearness * abs(breath.level[i] - breath.level[previous]) / (i - previous)
            evidence += nearness
        previous = i
        if i < step:
            before = i
        elif after == UNKNOWN:
            after = i
    if previous == UNKNOWN:
        return USUAL_LEVEL, LEVEL_SPREAD
    if before == UNKNOWN:
        before = after
    if after == UNKNOWN:
        after = before
    along = (step - before) / (after - before) if after != before else 0.0
    centre = breath.level[before] + along * (breath.level[after] - breath.level[before])
    return centre, (1 + roughness / evidence) * math.sqrt(min(abs(step - before), abs(after - step)))
