"""The one path from breaths to predictions. Validation breaths, test breaths and new files all take it, blind."""

from dataclasses import dataclass

import numpy as np
import torch

from ventilator.data.breaths import Breaths
from ventilator.data.features import compute_features
from ventilator.data.predictions import Predictions, concatenate
from ventilator.models.gaps import Hints
from ventilator.models.lung import Lung
from ventilator.models.network import Network, run_in_batches
from ventilator.pipeline.fill import Chunk, Estimate
from ventilator.pipeline.guided import recover_and_fill
from ventilator.recovery.recover import Recovery

CHUNK = 2048  # breaths
PREDICTING_MODELS = ("network", "filler", "lung")


@dataclass(frozen=True)
class Predictor:
    """One job's models."""

    features: tuple[str, ...]
    window: int
    on_grid: bool
    network: Network
    filler: Network | None = None
    lung: Lung | None = None  # always on the CPU

    def predict(self, breaths: Breaths, chosen: np.ndarray, recovery: Recovery | None) -> Predictions:
        """For the chosen breaths' scored rows. `recovery` covers the same breaths, and had no model's help."""
        nothing = np.empty(0, np.float32)
        parts = [Predictions.from_network(np.empty(0, np.int64), nothing, nothing, self.on_grid)]
        for places, steps in split_into_chunks(breaths, chosen, self.window):
            parts.append(
                self._predict_chunk(Chunk(breaths, chosen[places], steps), recovery and recovery.select(places))
            )
        return concatenate(parts)

    def _predict_chunk(self, chunk: Chunk, recovery: Recovery | None) -> Predictions:
        device = self.network.input_mean.device
        features = torch.from_numpy(compute_features(*chunk, self.features)).to(device)
        real = torch.from_numpy(chunk.breaths.locate(chunk.chosen, chunk.steps)[1]).to(device)
        alone = Estimate(*run_in_batches(self.network, features, real).cpu().numpy())
        if recovery is None:
            return chunk.tabulate(alone, self.on_grid)
        if (filler := self.filler) is None:
            return recover_and_fill(chunk, alone, recovery)

        def ask_filler(known: Recovery, part: np.ndarray) -> Estimate:
            recovered = Hints.from_recovery(known, chunk.steps, device)
            return Estimate(*run_in_batches(filler, features[part], real[part], recovered).cpu().numpy())

        return recover_and_fill(chunk, alone, recovery, ask_filler, self.lung)


def split_into_chunks(breaths: Breaths, chosen: np.ndarray, window: int) -> list[tuple[np.ndarray, int]]:
    """Places in `chosen`, and their steps. A breath with scored rows past the window goes at its own length."""
    lengths = np.where(breaths.scored_lengths[chosen] > window, breaths.lengths[chosen], window)
    groups = {int(steps): np.flatnonzero(lengths == steps) for steps in np.unique(lengths)}
    return [(group[i : i + CHUNK], steps) for steps, group in groups.items() for i in range(0, len(group), CHUNK)]
