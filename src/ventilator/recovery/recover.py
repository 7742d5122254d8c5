"""Recovering exact pressures from `u_in` by inverting the controller. Never reads a label."""

from dataclasses import dataclass

import joblib
import numpy as np

from ventilator.data.breaths import MIN_WINDOW, Breaths
from ventilator.data.grid import GRID_STEP, LOWEST_PRESSURE, to_pressure
from ventilator.data.law import NOISY_GAINS, look_up_lungs, snap_to_ticks
from ventilator.data.phase import find_phase
from ventilator.data.predictions import DECIMALS
from ventilator.files import digest_parts
from ventilator.fingerprints import fingerprint
from ventilator.recovery.precision import find_blurred, restore_precision
from ventilator.threads import Advance, ignore_progress, map_in_threads

RECOVERY_STEPS = MIN_WINDOW  # the rig breathes in for no longer
CHUNK = 256  # breaths
BUDGET = 60_000  # combinations that one search may list
GUIDED_BUDGET = 400_000  # with a model's guess
LEAST_GUESS_SCALE = 0.5  # levels
GUESS_SHARPNESS = 0.35  # the prior's tails are heavy, so its scale is less than the expected error
KNOWN_SCALE = 0.1  # for a level that an earlier decoding found


@dataclass(frozen=True)
class Recovery:
    level: np.ndarray  # (breaths, RECOVERY_STEPS); -1 where not recovered
    setting: np.ndarray  # (breaths, 3): kp, ki, target; zeros where none fits
    clues: np.ndarray  # (breaths, RECOVERY_STEPS, 3): see `recovery.clues`
    shape: np.ndarray  # (breaths, RECOVERY_STEPS): pressures known but for one offset a breath; NaN elsewhere
    start: np.ndarray  # (breaths,): the controller's first integral, in cmH2O; NaN if unknown
    is_blurred: np.ndarray  # (breaths,): too rounded to decode

    @property
    def target(self) -> np.ndarray:
        return self.setting[:, 2]

    def to_pressures(self, steps: int) -> np.ndarray:
        """(breaths, steps) in float32; NaN where not recovered."""
        return pad_steps(np.where(self.level >= 0, to_pressure(self.level), np.nan).astype(np.float32), steps)

    def select(self, chosen: np.ndarray) -> "Recovery":
        return Recovery(*(array[chosen] for array in vars(self).values()))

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


def pad_steps(values: np.ndarray, steps: int) -> np.ndarray:
    """From RECOVERY_STEPS to that many, with NaN."""
    widths = [(0, 0), (0, steps - RECOVERY_STEPS), (0, 0)][: values.ndim]
    return np.pad(values, widths, constant_values=np.nan)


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
        level=np.full(shape, -1, np.int16),
        setting=np.zeros((len(chosen), 3), np.float32),
        clues=np.full((*shape, 3), np.nan, np.float32),
        shape=np.full(shape, np.nan, np.float32),
        start=np.full(len(chosen), np.nan, np.float32),
        is_blurred=np.zeros(len(chosen), bool),
    )
    kernel = compile_kernel(digest_parts(repr(fingerprint("ventilator.recovery.kernel.compile_kernel"))))

    def decode_chunk(start: int) -> None:
        part = slice(start, start + CHUNK)
        rows, scored = breaths.locate_scored(chosen[part], RECOVERY_STEPS)
        scored = np.logical_and.accumulate(scored, axis=1)
        u_in, time, slack, time_slack = restore_precision(
            *(np.where(scored, column[rows], 0) for column in (breaths.u_in, breaths.time_step))
        )
        found.is_blurred[part] = find_blurred(u_in, slack, time_slack)
        centres, scales = np.full((2, *rows.shape), np.nan)
        if guess:
            centres[:] = (guess.pressure[part, :RECOVERY_STEPS] - LOWEST_PRESSURE) / GRID_STEP
            scales[:] = LEAST_GUESS_SCALE + GUESS_SHARPNESS * guess.error[part, :RECOVERY_STEPS] / GRID_STEP
            known = guess.level[part] >= 0
            centres[known] = guess.level[part][known]
            scales[known] = KNOWN_SCALE
        phase = snap_to_ticks(find_phase(breaths, chosen[part]))
        own_gains = look_up_lungs(NOISY_GAINS, breaths.R[chosen[part]], breaths.C[chosen[part]])
        budget = GUIDED_BUDGET if guess else BUDGET
        results = (array[part] for array in (found.level, found.setting, found.clues, found.shape, found.start))
        kernel(u_in, time, slack, time_slack, scored.sum(axis=1), phase, own_gains, centres, scales, budget, *results)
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
