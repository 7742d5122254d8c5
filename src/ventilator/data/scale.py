"""Noticing that a file's `u_in` was transformed, as by a logarithm, when the training file's was not."""

import numpy as np

from ventilator.data.breaths import Breaths
from ventilator.data.phase import TAIL_START

SHARES = np.linspace(0, 1, 21)
LATE = TAIL_START + 1.0  # s; from here on, the tail is within 1% of its height
TAIL_TOLERANCE = 0.02
LEAST_CHANCE = 1e-6
FEWEST_BREATHS = 10  # that say anything about a distribution


def measure_scale(breaths: Breaths) -> dict[str, list[float]]:
    """Quantiles of the breaths' highest `u_in` and of the height of their tails; empty without enough of them."""
    measures = {"peaks": _list_peaks(breaths), "tails": _list_tails(breaths)}
    return {name: np.quantile(v, SHARES).tolist() if len(v) >= FEWEST_BREATHS else [] for name, v in measures.items()}


def explain_other_scale(scale: dict[str, list[float]], breaths: Breaths) -> str | None:
    if (usual := scale.get("tails")) and len(tails := _list_tails(breaths)):
        low, typical, high = np.interp([0.1, 0.5, 0.9], SHARES, usual)
        if high - low < TAIL_TOLERANCE * typical:  # a fixed tail settles it either way
            is_same = abs(np.median(tails) - typical) <= TAIL_TOLERANCE * typical
            return None if is_same else f"breaths end at {np.median(tails):.3g}, and there at {typical:.3g}"
    if usual := scale.get("peaks"):
        peaks = _list_peaks(breaths)
        # At most this share of training breaths stays as low as all of these do.
        share = SHARES[min(np.searchsorted(usual, peaks.max(), side="right"), len(SHARES) - 1)]
        is_lower = peaks.max() > 0 and share < 0.5 and max(share, SHARES[1]) ** len(peaks) < LEAST_CHANCE
        is_higher = len(peaks) >= FEWEST_BREATHS and np.median(peaks) > 2 * usual[-1]
        if is_lower or is_higher:
            return f"it reaches {peaks.max():.3g}, and there {usual[-1]:.3g}"
    return None


def _list_peaks(breaths: Breaths) -> np.ndarray:
    return np.asarray(np.maximum.reduceat(breaths.u_in, breaths.starts[:-1]))


def _list_tails(breaths: Breaths) -> np.ndarray:
    last = breaths.starts[1:] - 1
    return np.asarray(
        breaths.u_in[last[(breaths.time_step[last] > LATE) & (breaths.u_in[last] > 0) & (breaths.u_out[last] == 1)]]
    )
