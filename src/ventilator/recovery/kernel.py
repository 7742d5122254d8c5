"""The decoder's entry point: the one function whose machine code is cached on disk."""

from collections.abc import Callable
from functools import cache

import numba
import numpy as np

from ventilator.recovery.clues import write_clues
from ventilator.recovery.decode import decode_breath
from ventilator.recovery.equations import make_breath


@cache
def compile_kernel(version: str) -> Callable[..., object]:
    """numba's cache watches this file and the closure, not the functions called: `version` is their digest."""

    def decode_all(
        u_in: np.ndarray,
        time: np.ndarray,
        lengths: np.ndarray,
        slack: np.ndarray,
        phase: np.ndarray,
        centres: np.ndarray,
        scales: np.ndarray,
        budget: int,
        levels: np.ndarray,
        settings: np.ndarray,
        clues: np.ndarray,
    ) -> int:
        for b in range(len(u_in)):
            steps = lengths[b]
            if steps:
                breath = make_breath(u_in[b, :steps], time[b, :steps], slack[b], phase[b], centres[b], scales[b])
                setting = decode_breath(breath, budget)
                write_clues(breath, setting, clues[b])
                settings[b, 0], settings[b, 1], settings[b, 2] = setting
                for step in range(steps):
                    levels[b, step] = breath.level[step]
        return len(version)

    return numba.njit(cache=True, nogil=True)(decode_all)
