"""From a network's prediction to the best one: fill the gaps, decode again with that guess, and repeat."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ventilator.data.grid import to_pressure
from ventilator.data.predictions import Predictions, Source
from ventilator.models.lung import Lung
from ventilator.pipeline.fill import Chunk, Estimate, fill_gaps
from ventilator.recovery.recover import Guess, Recovery, recover_pressures

GUIDED_ROUNDS = 2

AskFiller = Callable[[Recovery, np.ndarray], Estimate]  # takes what is known of these places in the chunk


def recover_and_fill(
    chunk: Chunk,
    network: Estimate,
    alone: Recovery,
    ask_filler: AskFiller | None = None,
    lung: Lung | None = None,
    lung_weight: float = 1,
) -> Predictions:
    """`alone` is what was recovered without a model."""
    scored = chunk.breaths.locate_scored(chunk.chosen, chunk.steps)[1]
    every = np.arange(len(chunk.chosen))
    helped = alone.select(every)  # a copy
    pressure, error = network.pressure.copy(), network.error.copy()

    def fill(part: np.ndarray) -> np.ndarray:
        """Returns those of the breaths that have gaps."""
        part = part[helped.count_rows()[part] < scored[part].sum(axis=1)]
        known = helped.select(part)
        if len(part):
            filler = ask_filler(known, part) if ask_filler else None
            own = Estimate(network.pressure[part], network.error[part])
            pressure[part], error[part] = fill_gaps(
                chunk._replace(chosen=chunk.chosen[part]), known, own, filler, lung, lung_weight
            )
        return part

    # The gap models expect hard breaths. An ordinary one that only lacks digits is better left to the network.
    active = fill(every[~alone.is_blurred])
    for _ in range(GUIDED_ROUNDS):
        guess = Guess(pressure[active], error[active], helped.level[active])
        found = recover_pressures(chunk.breaths, chunk.chosen[active], guess)
        gained = found.count_rows() > helped.count_rows()[active]
        helped.overwrite(active[gained], found.select(gained))
        active = fill(active[gained])

    source = np.full(scored.shape, Source.GAP_FILLER, np.int8)
    source[alone.is_blurred] = Source.NETWORK
    for recovery, origin in ((helped, Source.RECOVERED_WITH_MODEL), (alone, Source.RECOVERED)):
        known = np.nonzero(recovery.level >= 0)
        pressure[known] = to_pressure(recovery.level[known])
        error[known] = 0
        source[known] = origin
    plain = chunk.tabulate(network, on_grid=True)
    return replace(plain, pressure=pressure[scored], source=source[scored], expected_error=error[scored])
