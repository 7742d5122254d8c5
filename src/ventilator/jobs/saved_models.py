"""A run's whole prediction for new breaths, from its saved weights alone. Trains nothing and writes nothing."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import joblib
import numpy as np
import torch

from ventilator.data.breaths import Breaths
from ventilator.data.predictions import Predictions, concatenate
from ventilator.errors import UserError
from ventilator.models.lung import Lung
from ventilator.pipeline.ensemble import combine
from ventilator.pipeline.inference import CHUNK, PREDICTING_MODELS, Predictor
from ventilator.pipeline.split import Fold
from ventilator.recovery.recover import Recovery, recover_pressures
from ventilator.runs.folder import Job, Run
from ventilator.runs.status import require_receipts
from ventilator.runs.weights import LUNGS, load_model
from ventilator.threads import Advance, ignore_progress, map_in_threads
from ventilator.training.devices import prepare_cpu

MOST_THREADS = 8  # more would only queue for the interpreter


def load_predictor(job: Job, models: Sequence[str], device: str) -> Predictor:
    loaded = {model: load_model(job, model) for model in models}
    on_grid = loaded["network"][1]
    return assemble_predictor(job.run, {name: model for name, (model, _) in loaded.items()}, on_grid, device)


def assemble_predictor(run: Run, models: Mapping[str, Any], on_grid: bool, device: str) -> Predictor:
    if device.startswith("cuda"):
        torch.backends.cudnn.allow_tf32 = False  # or its LSTM rounds float32 to 10 bits
    placed = {name: model if name == "lung" else model.to(device) for name, model in models.items()}
    return Predictor(run.settings.features, run.window, on_grid, **placed)


def load_lungs(run: Run) -> list[Lung]:
    """Each job's best one."""
    trained = [(job, [model for model in LUNGS if job.read_training(model)]) for job in run.jobs]
    if not (lungs := [load_model(job, models[0])[0] for job, models in trained if models]):
        raise UserError(f"Run {run.name} has no learned lung. Train a run with recovery, on data from the rig.")
    return lungs


class SavedModels:
    """Combined as the run's last `ensemble` combined them, but with or without recovery if `recover` says so."""

    def __init__(self, run: Run, device: str, recover: bool | None = None) -> None:
        if run.kind == "imported":
            raise UserError(f"Run {run.name} was imported, so it has no models to predict new breaths with.")
        metrics = run.read_metrics()
        receipts = require_receipts(run)
        self.device = device
        self.method = metrics.get("method", "median")
        if recover is None and not metrics.get("recover", True):
            recover = False
        weights = [member.weight for member in run.members]
        self.weights = np.array(weights) if weights and None not in weights else None
        self.members = [SavedModels(member.run, device, recover) for member in run.members]
        self.predictors: list[tuple[Predictor, bool]] = []  # and whether each recovers
        for job in run.jobs if run.kind == "trained" else ():
            receipt = receipts[job.label]
            used = [model for model in PREDICTING_MODELS if job.locate_weights(model).name in receipt["files"]]
            recovers = recover is not False and receipt.get("recovered", "filler" in used)
            self.predictors.append((load_predictor(job, used if recovers else ["network"], device), recovers))

    @property
    def recovers(self) -> bool:
        return any(recovers for _, recovers in self.predictors) or any(member.recovers for member in self.members)

    def predict(self, breaths: Breaths, advance: Advance = ignore_progress) -> Predictions:
        def predict_chunk(chosen: np.ndarray) -> Predictions:
            predictions = self._predict(breaths, chosen, recover_pressures(breaths, chosen) if self.recovers else None)
            advance(len(chosen))
            return predictions

        threads = 1 if self.device == "mps" else joblib.cpu_count()  # MPS is not safe in threads
        return predict_in_threads(predict_chunk, np.arange(len(breaths)), threads)

    def _predict(self, breaths: Breaths, chosen: np.ndarray, recovery: Recovery | None) -> Predictions:
        parts = [each.predict(breaths, chosen, recovery if recovers else None) for each, recovers in self.predictors]
        parts += [member._predict(breaths, chosen, recovery) for member in self.members]
        return combine(parts, self.method, self.weights)


def predict_for_job(
    predictor: Predictor, breaths: Breaths, chosen: np.ndarray, recovery: Recovery | None, fold: Fold
) -> Predictions:
    """`recovery` covers all the breaths."""
    return predict_in_threads(
        lambda part: predictor.predict(breaths, part, recovery and recovery.select(part)), chosen, count_threads(fold)
    )


def count_threads(fold: Fold) -> int:
    """For predicting. Gaps are filled on the CPU, so a GPU's job takes its share of the cores."""
    if fold.device.startswith("cuda"):
        return max(1, joblib.cpu_count() // torch.cuda.device_count())
    return fold.settings.threads if fold.device == "cpu" else 1


def predict_in_threads(predict: Callable[[np.ndarray], Predictions], chosen: np.ndarray, threads: int) -> Predictions:
    """Chunks of breaths go side by side, one to a core, which beats sharing each matrix product."""
    threads = min(threads, MOST_THREADS)
    size = min(CHUNK, max(64, -(-len(chosen) // threads)))

    def predict_chunk(start: int) -> Predictions:
        prepare_cpu(1)
        return predict(chosen[start : start + size])

    own_threads = torch.get_num_threads()
    try:
        return concatenate(map_in_threads(predict_chunk, range(0, max(len(chosen), 1), size), threads))
    finally:
        torch.set_num_threads(own_threads)
