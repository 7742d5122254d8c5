"""The decoder's entry point: the one function whose machine code is cached on disk."""

from collections.abc import Callable
from functools import cache

import numba
import numpy as np

from ventilator.recovery.clues import find_first_integral, write_clues
from ventilator.recovery.decode import decode_breath, is_decodable
from ventilator.recovery.equations import Control, make_breath
from ventilator.recovery.vouching import find_shape

ANY_TARGET = 25.0


@cache
def compile_kernel(version: str) -> Callable[..., object]:
    """numba's cache watches this file and the closure, not the functions called: `version` is their digest."""

    def decode_all(
        u_in: np.ndarray,
        time: np.ndarray,
        slack: np.ndarray,
        time_slack: np.ndarray,
        lengths: np.ndarray,
        phase: np.ndarray,
        own_gains: np.ndarray,
        centres: np.ndarray,
        scales: np.ndarray,
        budget: int,
        levels: np.ndarray,
        settings: np.ndarray,
        clues: np.ndarray,
        shapes: np.ndarray,
        starts: np.ndarray,
    ) -> int:
        for b in range(len(u_in)):
            steps = lengths[b]
            if steps:
                inputs = u_in[b, :steps], time[b, :steps], slack[b], time_slack[b], phase[b]
                breath = make_breath(*inputs, centres[b], scales[b])
                setting = decode_breath(breath, budget)
                write_clues(breath, setting, clues[b])
                starts[b] = find_first_integral(breath, setting)
                # Without a setting it likely has noise, and so its lung's own gains. Any target gives the same shape.
                if not setting.target and is_decodable(breath):
                    find_shape(breath, Control(own_gains[b, 0], own_gains[b, 1], ANY_TARGET), shapes[b])
                settings[b, 0], settings[b, 1], settings[b, 2] = setting
                for step in range(steps):
                    levels[b, step] = breath.level[step]
        return len(version)

    try:
        return numba.njit(cache=True, nogil=True)(decode_all)
    except RuntimeError:  # neither the package nor the home folder can hold the cache
        return numba.njit(nogil=True)(decode_all)
