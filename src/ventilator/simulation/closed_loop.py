"""Simulated breaths: the real controller in a closed loop with a rough lung. For tests and scale, not for accuracy."""

import numpy as np

from ventilator.data import law
from ventilator.data.grid import snap_to_grid
from ventilator.data.phase import compute_tail
from ventilator.recovery.precision import snap_to_ticks

STEPS = 80
LUNGS = np.array(list(law.NOISY_GAINS))  # (9, 2): R, C
LUNG_SHARES = np.array([11, 11, 11, 8, 8, 11, 18, 11, 11]) / 100
NOISY_SHARE = 0.48
FLOW_PER_UNIT = 23.0  # mL/s per unit of `u_in`, for a barely open valve


def simulate_breaths(count: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    """The competition's columns other than the ids, each (count, STEPS)."""
    lung = random.choice(len(LUNGS), count, p=LUNG_SHARES)
    resistance, compliance = LUNGS[lung].T
    noisy = random.random(count) < NOISY_SHARE
    kp, ki = np.where(noisy, np.array(list(law.NOISY_GAINS.values()))[lung].T, _draw_gains(count, random))
    target = random.choice(law.TARGETS, count)
    time, phase = _draw_times(count, random)  # like all below, time is (STEPS, count)
    clock = time + phase
    noise = noisy * _draw_noise(clock, compliance, random)
    exhaling = clock > law.INHALE_TIME
    resting = compute_tail(clock) * (random.random(count) < 0.92)

    baseline = np.where(random.random(count) < 0.88, random.normal(6.15, 0.35, count), random.normal(4, 1.2, count))
    valve_gain = FLOW_PER_UNIT * random.normal(1, 0.04, count)
    ringing = resistance / 700 * np.sin(random.uniform(0, 7, count) + time * random.normal(38, 2, count))
    integral = random.normal(-0.2, 0.7, count)
    flow, volume, opening = np.zeros((3, count))  # mL/s, mL above rest, the valve's lagging position
    u_in, pressure = np.empty((2, STEPS, count))
    for step in range(STEPS):
        if step:
            dt = time[step] - time[step - 1]
            opening += 0.75 * (u_in[step - 1] - opening)
            flow += 0.7 * (valve_gain * opening / (1 + opening / 170) - flow)
            volume = np.where(exhaling[step - 1], volume * 0.7, volume * (1 - 0.04 * dt) + flow * dt)
        # The narrowest airway resists slow flows most.
        drop = resistance * flow / 1000 * (1 + 0.5 * (resistance / 50) ** 2 * np.exp(-flow / 400)) * (1 + ringing[step])
        sensed = baseline + volume / compliance + drop * ~exhaling[max(step - 1, 0)] + random.normal(0, 0.12, count)
        pressure[step] = snap_to_grid(sensed)
        error = law.compute_rising_target(target, clock[step]) - pressure[step]
        if step:
            integral += law.compute_share(dt) * (error - integral)
        output = (kp * error + ki * integral).clip(0, law.VALVE_OPEN)
        u_in[step] = np.where(exhaling[step], resting[step], (output + noise[step]).clip(0, law.VALVE_OPEN))

    columns = {"R": resistance, "C": compliance, "time_step": time, "u_in": u_in}
    columns |= {"u_out": exhaling.astype(np.int8), "pressure": pressure}
    return {name: np.broadcast_to(values, time.shape).T for name, values in columns.items()}


def _draw_gains(count: int, random: np.random.Generator) -> np.ndarray:
    gains = random.choice(law.GAINS[law.GAINS != 0.01], (2, count))
    gains[1, (gains == 0).all(axis=0)] = 1
    return gains


def _draw_times(count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    pace = np.where(random.random(count) < 0.4, random.normal(0.0319, 1e-4, count), random.normal(0.0339, 3e-4, count))
    dt = pace + random.normal(0, 1, (STEPS, count)) * random.lognormal(np.log(1.6e-4), 0.7, count).clip(max=1e-3)
    dt[0] = 0
    return snap_to_ticks(dt.cumsum(axis=0)), snap_to_ticks(random.random(count) * pace)


def _draw_noise(clock: np.ndarray, compliance: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A triangle inside the first second or, less often, a ramp down from the start: longer for a softer lung."""
    count = clock.shape[1]
    half_base = random.uniform(0.05, 0.25, count)
    peak_time = random.uniform(half_base, law.INHALE_TIME - half_base)
    triangle = random.uniform(-30, 30, count) * (1 - np.abs(clock - peak_time) / half_base).clip(0)
    ramp = random.uniform(0, 100, count) * (1 - clock / random.uniform(0.05, 0.03 * compliance)).clip(0)
    return np.where(random.random(count) < 0.15, ramp, triangle)
