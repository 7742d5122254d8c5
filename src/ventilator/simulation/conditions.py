"""All that is settled before a simulated breath begins: its lung, its clock, and the controller's setting and noise."""

from dataclasses import dataclass

import numpy as np

from ventilator.data import law
from ventilator.data.breaths import USUAL_DT, Breaths
from ventilator.data.features import PACE_STEPS

STEPS = 80
RAMP_SHARE = 0.16  # of the breaths with noise
TRIANGLE_HALF_BASE = (0.05, 0.25)  # s
# (R, C): the ranges of a triangle's height, of a ramp's height, and of a ramp's length in s. Read from real breaths.
NOISE = {
    (5, 10): ((-21, 37), (50, 100), (0.3, 0.6)),
    (5, 20): ((-28, 57), (50, 100), (0.4, 0.8)),
    (5, 50): ((-27, 58), (75, 100), (1.0, 1.5)),
    (20, 10): ((-10, 39), (50, 100), (0.3, 0.6)),
    (20, 20): ((-15, 36), (30, 60), (0.5, 1.0)),
    (20, 50): ((-28, 39), (70, 100), (1.0, 1.5)),
    (50, 10): ((-13, 23), (15, 90), (0.1, 0.2)),
    (50, 20): ((-17, 25), (25, 75), (0.5, 1.0)),
    (50, 50): ((-19, 28), (10, 30), (0.5, 1.3)),
}
TAIL_SHARE = 0.92
# A recording's first breath starts below the usual pressure, just after the controller and with no integral.
FRESH_PRESSURE = 5.95  # cmH2O, at most
FRESH_PHASE = (0.0014, 0.003)  # s
RESTING_MEMORY = 0.82  # of the error between breaths, in any other breath's first integral
RESTING_SPREAD = 0.15  # cmH2O


@dataclass(frozen=True)
class Conditions:
    """Arrays are (breaths,), but `time` and `noise` are (STEPS, breaths)."""

    R: np.ndarray
    C: np.ndarray
    time: np.ndarray
    phase: np.ndarray
    first_pressure: np.ndarray
    is_fresh: np.ndarray
    resting_error: np.ndarray
    has_tail: np.ndarray
    kp: np.ndarray
    ki: np.ndarray
    target: np.ndarray
    noise: np.ndarray

    @property
    def clock(self) -> np.ndarray:
        return np.asarray(self.time + self.phase)

    @property
    def exhaling(self) -> np.ndarray:
        return self.clock > law.INHALE_TIME

    def compute_first_integral(self, error: np.ndarray) -> np.ndarray:
        return np.where(self.is_fresh, 0, self.resting_error + law.compute_share(self.time[1]) * error)


def draw_conditions(
    lungs: np.ndarray, dt: np.ndarray, first_pressure: np.ndarray, noisy: np.ndarray, random: np.random.Generator
) -> Conditions:
    """For these lungs, (breaths, 2), and intervals, (STEPS - 1, breaths), draw the rest as the rig did."""
    count = len(lungs)
    time = law.snap_to_ticks(np.pad(dt.cumsum(axis=0), ((1, 0), (0, 0))))
    is_fresh = ~noisy & (first_pressure < FRESH_PRESSURE)
    phase = law.snap_to_ticks(np.where(is_fresh, random.uniform(*FRESH_PHASE, count), random.uniform(0, time[1])))
    swept = random.choice(law.GAINS[law.GAINS != 0.01], (count, 2))
    swept[(swept == 0).all(axis=1), 1] = 1
    kp, ki = np.where(noisy[:, None], law.look_up_lungs(law.NOISY_GAINS, *lungs.T), swept).T
    return Conditions(
        R=lungs[:, 0],
        C=lungs[:, 1],
        time=time,
        phase=phase,
        first_pressure=first_pressure,
        is_fresh=is_fresh,
        resting_error=random.normal(RESTING_MEMORY * (law.REST_TARGET - first_pressure), RESTING_SPREAD),
        has_tail=random.random(count) < TAIL_SHARE,
        kp=kp,
        ki=ki,
        target=random.choice(law.TARGETS, count),
        noise=np.where(noisy, _draw_noise(time + phase, lungs, random), 0),
    )


def draw_templates(breaths: Breaths, chosen: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Among those whose first pressure is scored."""
    return random.choice(chosen[breaths.u_out[breaths.starts[chosen]] == 0], count)


def borrow_conditions(
    breaths: Breaths, chosen: np.ndarray, setting: np.ndarray, random: np.random.Generator
) -> Conditions:
    """From the same recordings as these labelled breaths, whose kp, ki and target are `setting`.

    What is borrowed is blurred, so that no model can tell the breath that it came from.
    """
    count = len(chosen)
    rows, real = breaths.locate(chosen, PACE_STEPS + 1)
    dt = np.where(real[:, 1:], np.diff(breaths.time_step[rows]), USUAL_DT)
    pace = np.median(dt, axis=1)
    order = (np.arange(STEPS - 1)[:, None] + random.integers(PACE_STEPS, size=count)) % PACE_STEPS
    jitter = (dt[np.arange(count), order] - pace) * random.lognormal(0, 0.1, count)
    dt = (pace + random.normal(0, 1e-5, count) + jitter + random.normal(0, 3e-6, jitter.shape)).clip(1e-3)

    lungs = np.column_stack([breaths.R[chosen], breaths.C[chosen]])
    has_own_gains = np.isclose(setting[:, :2], law.look_up_lungs(law.NOISY_GAINS, *lungs.T)).all(axis=1)
    noisy = has_own_gains | (setting[:, 2] == 0)
    return draw_conditions(lungs, dt, breaths.pressure[rows[:, 0]] + random.normal(0, 0.04, count), noisy, random)


def _draw_noise(clock: np.ndarray, lungs: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A triangle inside the first second or, less often, a ramp down from the start."""
    triangle_height, ramp_height, ramp_length = random.uniform(*law.look_up_lungs(NOISE, *lungs.T).T)
    half_base = random.uniform(*TRIANGLE_HALF_BASE, len(lungs))
    peak_time = random.uniform(half_base, law.INHALE_TIME - half_base)
    triangle = triangle_height * (1 - np.abs(clock - peak_time) / half_base).clip(0)
    ramp = ramp_height * (1 - clock / ramp_length).clip(0)
    return np.where(random.random(len(lungs)) < RAMP_SHARE, ramp, triangle)
