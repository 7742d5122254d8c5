"""Recovery for anybody's predictions: the exact rows, the gaps pinned down, and the guided second decoding."""

import numpy as np

from ventilator.data.breaths import Breaths
from ventilator.data.predictions import Predictions, concatenate
from ventilator.pipeline.fill import Chunk, Estimate
from ventilator.pipeline.guided import recover_and_fill
from ventilator.pipeline.inference import split_into_chunks
from ventilator.recovery.recover import RECOVERY_STEPS, Recovery


def lift_predictions(
    breaths: Breaths, chosen: np.ndarray, given: np.ndarray, on_grid: bool, recovery: Recovery | None
) -> Predictions:
    """`given` has a pressure for each row of `breaths`. `recovery` covers the chosen breaths."""
    parts = []
    for places, steps in split_into_chunks(breaths, chosen, RECOVERY_STEPS):
        chunk = Chunk(breaths, chosen[places], steps)
        pressure = given[breaths.locate(chunk.chosen, steps)[0]]
        theirs = Estimate(pressure, np.full_like(pressure, np.nan))
        if recovery:
            parts.append(recover_and_fill(chunk, theirs, recovery.select(places)))
        else:
            parts.append(chunk.tabulate(theirs, on_grid))
    return concatenate(parts)
