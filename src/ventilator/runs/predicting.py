"""A run's whole prediction for new breaths, from its saved weights alone. Trains nothing and writes nothing."""

import joblib
import numpy as np
import torch

from ventilator.data.breaths import Breaths
from ventilator.rig.recovery import Recovery, recover_pressures
from ventilator.runs.folder import Run
from ventilator.runs.inference import CHUNK, Predictor, load_predictor
from ventilator.runs.predictions import Predictions, combine, concatenate
from ventilator.threads import Advance, ignore_progress, map_in_threads
from ventilator.training.devices import prepare_cpu


class Ensemble:
    """A run's models, combined as its last `ensemble` combined them."""

    def __init__(self, run: Run, device: str, recover: bool = True) -> None:
        metrics = run.read_metrics()
        run.require_receipts()
        self.device, self.method = device, metrics.get("method", "median")
        self.recover = recover and metrics.get("recover", True)
        weights = [member.weight for member in run.members]
        self.weights = np.array(weights) if weights and None not in weights else None
        self.members = [Ensemble(member.run, device, self.recover) for member in run.members]
        self.predictors: list[Predictor] = []
        if not run.is_blend:
            run.require_same_features()
            self.predictors = [load_predictor(run, job, device) for job in run.jobs]

    @property
    def recovers(self) -> bool:
        return self.recover and (any(p.filler for p in self.predictors) or any(m.recovers for m in self.members))

    def predict(self, breaths: Breaths, advance: Advance = ignore_progress) -> Predictions:
        """Chunks of breaths go side by side, one to a core, which beats sharing each matrix product."""
        threads = joblib.cpu_count() if self.device == "cpu" else 1
        size = min(CHUNK, max(64, -(-len(breaths) // threads)))

        def predict_chunk(start: int) -> Predictions:
            prepare_cpu(1)
            chosen = np.arange(start, min(start + size, len(breaths)))
            predictions = self._predict(breaths, chosen, recover_pressures(breaths, chosen) if self.recovers else None)
            advance(len(chosen))
            return predictions

        own_threads = torch.get_num_threads()
        try:
            return concatenate(map_in_threads(predict_chunk, range(0, len(breaths), size), threads))
        finally:
            torch.set_num_threads(own_threads)

    def _predict(self, breaths: Breaths, chosen: np.ndarray, recovery: Recovery | None) -> Predictions:
        recovery = recovery if self.recover else None
        parts = [predictor.predict(breaths, chosen, recovery) for predictor in self.predictors]
        parts += [member._predict(breaths, chosen, recovery) for member in self.members]
        return combine(parts, self.method, self.weights)
