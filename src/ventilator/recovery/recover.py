"""Recovering exact pressures from `u_in` by inverting the controller. Never reads a label."""

from dataclasses import dataclass

import joblib
import numpy as np

from ventilator.data.breaths import MIN_WINDOW, Breaths
from ventilator.data.grid import GRID_STEP, LOWEST_PRESSURE, to_pressure
from ventilator.data.phase import find_phase
from ventilator.data.predictions import DECIMALS
from ventilator.files import digest_parts
from ventilator.fingerprints import fingerprint
from ventilator.recovery.precision import restore_precision, snap_to_ticks
from ventilator.threads import Advance, ignore_progress, map_in_threads

RECOVERY_STEPS = MIN_WINDOW  # the rig breathes in for no longer
CHUNK = 256  # breaths
BUDGET = 60_000  # combinations that one search may list
GUIDED_BUDGET = 400_000  # with a model's guess
LEAST_GUESS_SCALE = 0.5  # levels
KNOWN_SCALE = 0.1  # for a level that an earlier decoding found


@dataclass(frozen=True)
class Recovery:
    level: np.ndarray  # (breaths, RECOVERY_STEPS); -1 where not recovered
    setting: np.ndarray  # (breaths, 3): kp, ki, target; zeros where none fits
    clues: np.ndarray  # (breaths, RECOVERY_STEPS, 3): see `rig.clues`

    def select(self, chosen: np.ndarray) -> "Recovery":
        return Recovery(self.level[chosen], self.setting[chosen], self.clues[chosen])

    def overwrite(self, chosen: np.ndarray, other: "Recovery") -> None:
        for name, array in vars(self).items():
            array[chosen] = getattr(other, name)

    def count_rows(self) -> np.ndarray:
        return np.asarray((self.level >= 0).sum(axis=1))


@dataclass(frozen=True)
class Guess:
    """A model's pressures and their expected errors, in cmH2O, (breaths, RECOVERY_STEPS or more)."""

    pressure: np.ndarray
    error: np.ndarray
    level: np.ndarray  # what is already recovered, as in `Recovery`


def recover_pressures(
    breaths: Breaths,
    chosen: np.ndarray,
    guess: Guess | None = None,
    threads: int = 1,
    advance: Advance = ignore_progress,
) -> Recovery:
    """Decode the chosen breaths, each on its own. `advance` hears how many more are done."""
    from ventilator.recovery.kernel import compile_kernel  # numba is slow to import, and cached results do without

    shape = (len(chosen), RECOVERY_STEPS)
    found = Recovery(
        np.full(shape, -1, np.int16), np.zeros((len(chosen), 3), np.float32), np.full((*shape, 3), np.nan, np.float32)
    )
    kernel = compile_kernel(digest_parts(repr(fingerprint("ventilator.recovery.kernel.compile_kernel"))))

    def decode_chunk(start: int) -> None:
        part = slice(start, start + CHUNK)
        rows, scored = breaths.locate_scored(chosen[part], RECOVERY_STEPS)
        scored = np.logical_and.accumulate(scored, axis=1)
        u_in = breaths.u_in[rows] * scored
        time, slack = restore_precision(u_in, breaths.time_step[rows] * scored)
        centres, scales = np.full((2, *rows.shape), np.nan)
        if guess:
            centres[:] = (guess.pressure[part, :RECOVERY_STEPS] - LOWEST_PRESSURE) / GRID_STEP
            scales[:] = LEAST_GUESS_SCALE + guess.error[part, :RECOVERY_STEPS] / GRID_STEP
            known = guess.level[part] >= 0
            centres[known] = guess.level[part][known]
            scales[known] = KNOWN_SCALE
        phase = snap_to_ticks(find_phase(breaths, chosen[part]))
        inputs = (u_in, time, scored.sum(axis=1), slack, phase, centres, scales, GUIDED_BUDGET if guess else BUDGET)
        kernel(*inputs, found.level[part], found.setting[part], found.clues[part])
        advance(len(rows))

    map_in_threads(decode_chunk, range(0, len(chosen), CHUNK), threads)
    return found


def tabulate_recovered(breaths: Breaths, advance: Advance = ignore_progress) -> dict[str, np.ndarray]:
    """`id` and `pressure` of the rows that are recovered without a model, by id."""
    every = np.arange(len(breaths))
    level = recover_pressures(breaths, every, None, joblib.cpu_count(), advance).level
    ids = breaths.id[breaths.locate(every, RECOVERY_STEPS)[0][level >= 0]]
    order = np.argsort(ids, kind="stable")
    return {"id": ids[order], "pressure": to_pressure(level[level >= 0][order]).round(DECIMALS)}
