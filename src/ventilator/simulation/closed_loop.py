"""The rig's controller in a closed loop with any lung."""

from collections.abc import Callable

import numpy as np

from ventilator.data import law
from ventilator.data.grid import snap_to_grid
from ventilator.data.phase import compute_tail
from ventilator.simulation.conditions import STEPS, Conditions

# Takes a step, and the pressure and u_in before it, each (STEPS, breaths). Gives the pressure at that step.
Sense = Callable[[int, np.ndarray, np.ndarray], np.ndarray]


def close_the_loop(conditions: Conditions, sense: Sense) -> dict[str, np.ndarray]:
    """The competition's columns other than the ids, each (breaths, STEPS)."""
    time, clock, exhaling = conditions.time, conditions.clock, conditions.exhaling
    resting = np.where(conditions.has_tail, compute_tail(clock), 0)
    u_in, pressure = np.zeros((2, *time.shape))
    for step in range(STEPS):
        pressure[step] = snap_to_grid(sense(step, pressure, u_in) if step else conditions.first_pressure)
        error = law.compute_rising_target(conditions.target, clock[step]) - pressure[step]
        if step == 0:
            integral = conditions.compute_first_integral(error)
        else:
            integral += law.compute_share(time[step] - time[step - 1]) * (error - integral)
        output = (conditions.kp * error + conditions.ki * integral).clip(0, law.VALVE_OPEN)
        noisy = (output + conditions.noise[step]).clip(0, law.VALVE_OPEN)
        u_in[step] = np.where(exhaling[step], resting[step], noisy)

    columns = {"R": conditions.R, "C": conditions.C, "time_step": time, "u_in": u_in}
    columns |= {"u_out": exhaling.astype(np.int8), "pressure": pressure}
    return {name: np.broadcast_to(values, time.shape).T for name, values in columns.items()}
