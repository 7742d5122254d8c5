"""The one path from breaths to predictions. Validation breaths, test breaths and new files all take it, blind."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ventilator.data.breaths import Breaths
from ventilator.data.features import compute_features
from ventilator.data.grid import to_pressure
from ventilator.errors import UserError
from ventilator.models.gaps import GapFiller, Recovered, pin_down
from ventilator.models.network import Network
from ventilator.rig.recovery import RECOVERY_STEPS, Guess, Recovery, recover_pressures
from ventilator.runs.folder import FILLER, NETWORK, Job, Run
from ventilator.runs.predictions import Predictions, Source, concatenate
from ventilator.training.checkpoints import load_tensors

CHUNK = 2048  # breaths
CPU_BATCH, GPU_BATCH = 64, 1024
GUIDED_ROUNDS = 2


@dataclass(frozen=True)
class Predictor:
    """One job's models."""

    network: Network
    filler: Network | None
    features: tuple[str, ...]
    window: int
    on_grid: bool

    def predict(
        self,
        breaths: Breaths,
        chosen: np.ndarray,
        recovery: Recovery | None,
    ) -> Predictions:
        """For the chosen breaths' scored rows. `recovery` covers the same breaths, and had no model's help."""
        # A breath with scored rows past the window is predicted at its own length.
        lengths = np.where(breaths.scored_lengths[chosen] > self.window, breaths.lengths[chosen], self.window)
        parts = [Predictions(*(np.empty(0, kind) for kind in (np.int64, np.float32, np.float32, np.int8, bool)))]
        for steps in np.unique(lengths):
            group = np.flatnonzero(lengths == steps)
            for part in np.split(group, range(CHUNK, len(group), CHUNK)):
                parts.append(self._predict_chunk(breaths, chosen[part], int(steps), recovery and recovery.select(part)))
        return concatenate(parts)

    def _predict_chunk(self, breaths: Breaths, chosen: np.ndarray, steps: int, alone: Recovery | None) -> Predictions:
        device = self.network.input_mean.device
        rows, scored = breaths.locate_scored(chosen, steps)
        features = torch.from_numpy(compute_features(breaths, chosen, steps, self.features)).to(device)
        real = torch.from_numpy(breaths.locate(chosen, steps)[1]).to(device)
        network = _run_network(self.network, features, real)[0]
        pressure, source = network, np.full(rows.shape, Source.NETWORK, np.int8)
        if self.filler is not None and alone is not None:
            filler = self.filler

            def fill(recovery: Recovery, part: np.ndarray) -> np.ndarray:
                recovered = Recovered.from_recovery(recovery.select(part), steps, device)
                filled = _run_network(filler, features[part], real[part], recovered)
                # A fixed rule, fitted on nothing: half the gap filler, half the plain network pinned down.
                pinned = pin_down(torch.from_numpy(network[part]).to(device), recovered.pressure).cpu().numpy()
                filled[0] = (filled[0] + pinned) / 2
                return filled

            helped, pressure = _close_the_loop(breaths, chosen, scored, alone, fill)
            source[:] = Source.GAP_FILLER
            for recovery, origin in ((helped, Source.RECOVERED_WITH_MODEL), (alone, Source.RECOVERED)):
                known = recovery.level >= 0
                pressure[:, :RECOVERY_STEPS][known] = to_pressure(recovery.level[known])
                source[:, :RECOVERY_STEPS][known] = origin
        on_grid = np.full(scored.sum(), self.on_grid)
        return Predictions(breaths.id[rows[scored]], network[scored], pressure[scored], source[scored], on_grid)


def _close_the_loop(
    breaths: Breaths,
    chosen: np.ndarray,
    scored: np.ndarray,
    alone: Recovery,
    fill: Callable[[Recovery, np.ndarray], np.ndarray],
) -> tuple[Recovery, np.ndarray]:
    """Fill the gaps, search again around that guess, and repeat for the breaths that gained."""
    recovery = alone.select(np.arange(len(chosen)))  # a copy
    filled = np.zeros((2, *scored.shape), np.float32)

    def keep_unfinished(part: np.ndarray) -> np.ndarray:
        return np.asarray(part[(recovery.level[part] >= 0).sum(axis=1) < scored[part].sum(axis=1)])

    active = keep_unfinished(np.arange(len(chosen)))
    filled[:, active] = fill(recovery, active)
    for _ in range(GUIDED_ROUNDS):
        found = recover_pressures(
            breaths, chosen[active], Guess(filled[0, active], filled[1, active], recovery.level[active])
        )
        gained = (found.level >= 0).sum(axis=1) > (recovery.level[active] >= 0).sum(axis=1)
        for name, array in vars(recovery).items():
            array[active[gained]] = getattr(found, name)[gained]
        active = keep_unfinished(active[gained])
        filled[:, active] = fill(recovery, active)
    return recovery, filled[0]


@torch.no_grad()
def _run_network(network: Network, features: Tensor, real: Tensor, *recovered: Recovered) -> np.ndarray:
    """(2, breaths, steps): pressure and expected error, in float32 on every device.

    Batches all have one size, since a matrix product's last bits depend on its shape and a breath's
    prediction must not depend on its company.
    """
    size = CPU_BATCH if features.is_cpu else GPU_BATCH
    result = torch.zeros(2, *real.shape, device=features.device)
    for start in range(0, len(real), size):
        batch = torch.arange(start, start + size, device=features.device).clamp(max=len(real) - 1)
        output, count = (
            network(features[batch], real[batch], *(part.select(batch) for part in recovered)),
            min(size, len(real) - start),
        )
        result[0, start : start + count] = output.pressure[:count]
        if output.log_error is not None:
            result[1, start : start + count] = output.log_error[:count].exp()
    return result.cpu().numpy()


def build_network(run: Run, fills_gaps: bool) -> Network:
    return (GapFiller if fills_gaps else Network)(len(run.config["feature_probe"]), run.settings)


def load_predictor(run: Run, job: Job, device: str) -> Predictor:
    def load(name: str) -> tuple[Network, bool]:
        tensors, notes = load_tensors(job.folder / name)
        network = build_network(run, fills_gaps=name == FILLER)
        try:
            network.load_state_dict(tensors)
        except RuntimeError:
            raise UserError(
                f"The code of backbone {run.settings.backbone} no longer fits {job.folder / name}."
            ) from None
        return network.to(device).eval(), notes["on_grid"]

    if device.startswith("cuda"):
        torch.backends.cudnn.allow_tf32 = False  # or its LSTM rounds float32 to 10 bits
    network, on_grid = load(NETWORK)
    filler = load(FILLER)[0] if (job.folder / FILLER).exists() else None
    return Predictor(network, filler, run.settings.features, run.window, on_grid)
