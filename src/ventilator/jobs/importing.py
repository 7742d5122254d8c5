"""Making a run of somebody else's predictions."""

import time
from dataclasses import asdict
from pathlib import Path

import joblib
import numpy as np

from ventilator.data.breaths import Breaths
from ventilator.data.folds import write_folds
from ventilator.data.outside import read_outside_predictions
from ventilator.data.predictions import Predictions, concatenate
from ventilator.errors import UserError
from ventilator.files import digest_parts, lock_folder, write_atomically
from ventilator.jobs.results import ensemble_run
from ventilator.jobs.saved_models import predict_in_threads
from ventilator.pipeline.lift import learn_lung, lift_predictions, weigh_lung
from ventilator.recovery.trust import labels_are_on_grid, recovery_is_right
from ventilator.runs.code import fingerprint_predicting
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import FOLDS, OUT_OF_FOLD, TEST, Run
from ventilator.runs.provenance import save_config, start_config
from ventilator.runs.workspace import replace_folder, require_replaceable
from ventilator.threads import Advance, ignore_progress
from ventilator.training.devices import prepare_cpu


def import_run(
    folder: Path, data: Dataset, files: dict[str, Path], folds: np.ndarray, recover: bool, force: bool, advance: Advance
) -> Run:
    """`files` names the `test` predictions, and perhaps the `oof` ones."""
    sources = {"test": data.test_file, "oof": data.train_file}
    given = {
        name: read_outside_predictions(path, sources[name].breaths, str(sources[name].path))
        for name, path in files.items()
    }
    config = start_config(
        imported={"test": None, "oof": None, "recover": recover} | {name: path.name for name, path in files.items()},
        data=asdict(data.record),
        folds_digest=digest_parts(folds),
        sources={name: digest_parts(values) for name, values in given.items()},
    )
    require_replaceable(
        folder, "imported", lambda old: force or old.config["sources"].items() <= config["sources"].items()
    )
    with replace_folder(folder) as new:
        run = Run(new, config)
        for name, values in given.items():
            with write_atomically(new / f"given-{name}.npy") as temporary, temporary.open("wb") as file:
                np.save(file, values)
        write_folds(new / FOLDS, data.train.breath_id, folds)
        save_config(run)
        lift_imported(run, data, advance)
        ensemble_run(run, data)
    return Run(folder)


def lift_imported(run: Run, data: Dataset, advance: Advance = ignore_progress) -> None:
    """The predictions step of an imported run."""
    (job,) = run.jobs
    began = time.monotonic()
    recoveries = {which: data.load_recovery(which, joblib.cpu_count()) for which in ("train", "test") if run.recovers}

    def lift(name: str, breaths: Breaths, chosen: np.ndarray, training: np.ndarray) -> Predictions:
        given = _read_given(run, name)
        on_grid = labels_are_on_grid(data.train, training)
        trusted = lung = None
        weight = 0.0
        if run.recovers and recovery_is_right(data.train, training, recoveries["train"]):
            trusted = recoveries["test" if name == "test" else "train"]
            prepare_cpu(1)
            lung, miss = learn_lung(data, training)
            weight = weigh_lung(miss, breaths, given, trusted)

        def lift_chunk(part: np.ndarray) -> Predictions:
            advance(len(part))
            return lift_predictions(breaths, part, given, on_grid, trusted and trusted.select(part), lung, weight)

        return predict_in_threads(lift_chunk, chosen, "cpu")

    results = {TEST: lift("test", data.test, np.arange(len(data.test)), np.arange(len(data.train)))}
    if run.has_cv:
        folds = run.read_folds(data)
        splits = [(np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)) for fold in np.unique(folds)]
        results[OUT_OF_FOLD] = concatenate([lift("oof", data.train, own, others) for own, others in splits])
    with lock_folder(job.folder):
        for name, predictions in results.items():
            predictions.save(job.folder / name)
        job.predicting.write(results, predicted_by=fingerprint_predicting(run), seconds=time.monotonic() - began)


def _read_given(run: Run, name: str) -> np.ndarray:
    path = run.folder / f"given-{name}.npy"
    try:
        given = np.load(path)
    except (ValueError, EOFError):
        given = np.empty(0)
    if digest_parts(given) != run.config["sources"][name]:
        raise UserError(f"{path} is damaged. Import the predictions again.")
    return np.asarray(given)
