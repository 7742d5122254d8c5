"""Recovering exact pressures from `u_in` by inverting the controller. Never reads a label."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from ventilator.data.breaths import MIN_WINDOW, Breaths
from ventilator.data.grid import GRID_STEP, LOWEST_PRESSURE
from ventilator.data.phase import find_phase
from ventilator.files import digest_file, digest_parts
from ventilator.rig.precision import restore_precision, snap_to_ticks
from ventilator.threads import Advance, ignore_progress, map_in_threads

RECOVERY_STEPS = MIN_WINDOW  # the rig breathes in for no longer
CHUNK = 256  # breaths
# Combinations that one search may list, without and with a model's guess.
BUDGET, GUIDED_BUDGET = 60_000, 400_000


@dataclass(frozen=True)
class Recovery:
    level: np.ndarray  # (breaths, RECOVERY_STEPS); -1 where not recovered
    setting: np.ndarray  # (breaths, 3): kp, ki, target; zeros where none fits
    clues: np.ndarray  # (breaths, RECOVERY_STEPS, 3): see `rig.clues`

    def select(self, chosen: np.ndarray) -> "Recovery":
        return Recovery(self.level[chosen], self.setting[chosen], self.clues[chosen])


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
    from ventilator.rig.kernel import compile_kernel  # numba is slow to import, and cached results do without

    shape = (len(chosen), RECOVERY_STEPS)
    found = Recovery(
        np.full(shape, -1, np.int16), np.zeros((len(chosen), 3), np.float32), np.full((*shape, 3), np.nan, np.float32)
    )
    kernel = compile_kernel(digest_decoder())

    def decode_chunk(start: int) -> None:
        part = slice(start, start + CHUNK)
        rows, scored = breaths.locate_scored(chosen[part], RECOVERY_STEPS)
        scored = np.logical_and.accumulate(scored, axis=1)
        u_in = breaths.u_in[rows] * scored
        time, slack = restore_precision(u_in, breaths.time_step[rows] * scored)
        centres, scales = np.full((2, *rows.shape), np.nan)
        if guess:
            centres[:] = (guess.pressure[part, :RECOVERY_STEPS] - LOWEST_PRESSURE) / GRID_STEP
            scales[:] = 0.5 + guess.error[part, :RECOVERY_STEPS] / GRID_STEP
            known = guess.level[part] >= 0
            centres[known], scales[known] = guess.level[part][known], 0.1
        phase = snap_to_ticks(find_phase(breaths, chosen[part]))
        inputs = (u_in, time, scored.sum(axis=1), slack, phase, centres, scales, GUIDED_BUDGET if guess else BUDGET)
        kernel(*inputs, found.level[part], found.setting[part], found.clues[part])
        advance(len(rows))

    map_in_threads(decode_chunk, range(0, len(chosen), CHUNK), threads)
    return found


@cache
def digest_decoder() -> str:
    here = Path(__file__)
    borrowed = [here.parent.parent / "data" / name for name in ("grid.py", "phase.py")]
    return digest_parts(*map(digest_file, [*sorted(here.parent.glob("*.py")), *borrowed]))
