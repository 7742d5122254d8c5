"""The one path from breaths to predictions. Validation breaths, test breaths and new files all take it, blind."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ventilator.data.breaths import Breaths
from ventilator.data.features import compute_features
from ventilator.data.predictions import Predictions, concatenate
from ventilator.models.gaps import Recovered
from ventilator.models.network import Network
from ventilator.pipeline.fill import Chunk, Estimate, GapModel, recover_and_fill
from ventilator.recovery.recover import Recovery

CHUNK = 2048  # breaths
CPU_BATCH = 64
GPU_BATCH = 1024


@dataclass(frozen=True)
class Predictor:
    """One job's models."""

    features: tuple[str, ...]
    window: int
    on_grid: bool
    network: Network
    filler: Network | None = None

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
        alone = run_network(self.network, features, real)
        if self.filler is None or recovery is None:
            return chunk.tabulate(alone, self.on_grid)
        filler = self.filler

        def ask_filler(known: Recovery, part: np.ndarray) -> Estimate:
            return run_network(filler, features[part], real[part], Recovered.from_recovery(known, chunk.steps, device))

        gap_models: list[GapModel] = [ask_filler]
        return recover_and_fill(chunk, alone, recovery, gap_models)


def split_into_chunks(breaths: Breaths, chosen: np.ndarray, window: int) -> list[tuple[np.ndarray, int]]:
    """Places in `chosen`, and their steps. A breath with scored rows past the window goes at its own length."""
    lengths = np.where(breaths.scored_lengths[chosen] > window, breaths.lengths[chosen], window)
    groups = {int(steps): np.flatnonzero(lengths == steps) for steps in np.unique(lengths)}
    return [(group[i : i + CHUNK], steps) for steps, group in groups.items() for i in range(0, len(group), CHUNK)]


@torch.no_grad()
def run_network(network: Network, features: Tensor, real: Tensor, *recovered: Recovered) -> Estimate:
    """In float32 on every device.

    Batches all have one size, since a matrix product's last bits depend on its shape and a breath's
    prediction must not depend on its company.
    """
    size = CPU_BATCH if features.is_cpu else GPU_BATCH
    result = torch.zeros(2, *real.shape, device=features.device)
    for start in range(0, len(real), size):
        count = min(size, len(real) - start)
        batch = start + torch.arange(size, device=features.device).clamp(max=count - 1)
        predicted = network.predict(features[batch], real[batch], *(part.select(batch) for part in recovered))
        result[:, start : start + count] = predicted[:, :count]
    return Estimate(*result.cpu().numpy())
