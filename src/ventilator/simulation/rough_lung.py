"""A hand-made lung. Its breaths are for tests and for scale, not for accuracy."""

import numpy as np

from ventilator.data import law
from ventilator.simulation.closed_loop import Sense, close_the_loop
from ventilator.simulation.conditions import STEPS, Conditions, draw_conditions

LUNGS = np.array(list(law.NOISY_GAINS))  # (9, 2): R, C
LUNG_SHARES = np.array([11, 11, 11, 8, 8, 11, 18, 11, 11]) / 100
NOISY_SHARE = 0.48
FLOW_PER_UNIT = 23.0  # mL/s per unit of `u_in`, for a barely open valve


def simulate_breaths(count: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    """The competition's columns other than the ids, each (count, STEPS)."""
    lungs = LUNGS[random.choice(len(LUNGS), count, p=LUNG_SHARES)]
    pace = np.where(random.random(count) < 0.4, random.normal(0.0319, 1e-4, count), random.normal(0.0339, 3e-4, count))
    dt = pace + random.normal(0, 1, (STEPS - 1, count)) * random.lognormal(np.log(1.6e-4), 0.7, count).clip(max=1e-3)
    baseline = np.where(random.random(count) < 0.88, random.normal(6.25, 0.3, count), random.normal(4, 1.2, count))
    conditions = draw_conditions(lungs, dt, baseline, random.random(count) < NOISY_SHARE, random)
    return close_the_loop(conditions, _make_lung(conditions, random))


def _make_lung(conditions: Conditions, random: np.random.Generator) -> Sense:
    resistance, time, exhaling = conditions.R, conditions.time, conditions.exhaling
    count = len(resistance)
    valve_gain = FLOW_PER_UNIT * random.normal(1, 0.04, count)
    ringing = resistance / 700 * np.sin(random.uniform(0, 7, count) + time * random.normal(38, 2, count))
    flow, volume, opening = np.zeros((3, count))  # mL/s, mL above rest, the valve's lagging position

    def sense(step: int, pressure: np.ndarray, u_in: np.ndarray) -> np.ndarray:
        dt = time[step] - time[step - 1]
        opening[:] += 0.75 * (u_in[step - 1] - opening)
        flow[:] += 0.7 * (valve_gain * opening / (1 + opening / 170) - flow)
        volume[:] = np.where(exhaling[step - 1], volume * 0.7, volume * (1 - 0.04 * dt) + flow * dt)
        # The narrowest airway resists slow flows most.
        drop = resistance * flow / 1000 * (1 + 0.5 * (resistance / 50) ** 2 * np.exp(-flow / 400)) * (1 + ringing[step])
        settled = conditions.first_pressure + volume / conditions.C
        return np.asarray(settled + np.where(exhaling[step - 1], 0, drop) + random.normal(0, 0.12, count))

    return sense
