"""Making a run of somebody else's predictions."""

import pickle
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

from ventilator.data.folds import write_folds
from ventilator.data.outside import read_outside_predictions
from ventilator.data.predictions import Predictions, concatenate
from ventilator.errors import UserError
from ventilator.files import digest_parts, lock_folder, write_atomically
from ventilator.jobs.local import run_locally
from ventilator.jobs.results import ensemble_run
from ventilator.jobs.saved_models import predict_in_threads
from ventilator.models.lung import Lung
from ventilator.pipeline.lift import learn_lung, lift_predictions, measure_miss, weigh_lung
from ventilator.recovery.recover import Recovery
from ventilator.recovery.trust import is_too_rounded_to_tell, labels_are_on_grid, recovery_is_right
from ventilator.runs.code import fingerprint_predicting
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import FOLDS, OUT_OF_FOLD, TEST, Run
from ventilator.runs.provenance import save_config, start_config
from ventilator.runs.workspace import replace_folder, require_replaceable
from ventilator.threads import Advance, ignore_progress
from ventilator.training.devices import prepare_cpu


class _Part(NamedTuple):
    name: str  # of the given file
    chosen: np.ndarray  # its breaths
    training: np.ndarray  # the training breaths whose labels may serve them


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
    files = {"test": data.test, "oof": data.train} if run.has_cv else {"test": data.test}
    given = {name: _read_given(run, name) for name in files}
    parts = [_Part("test", np.arange(len(data.test)), np.arange(len(data.train)))]
    if run.has_cv:
        folds = run.read_folds(data)
        parts += [
            _Part("oof", np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)) for fold in np.unique(folds)
        ]

    cores = joblib.cpu_count()
    recoveries: dict[str, Recovery] = {}
    misses: dict[str, float] = {}
    lungs: dict[int, tuple[Lung, float]] = {}  # by a part's place
    if run.recovers:
        recoveries = {"oof": data.load_recovery("train", cores), "test": data.load_recovery("test", cores)}
        misses = {name: measure_miss(files[name], given[name], recoveries[name]) for name in files}
        trusted = [i for i, part in enumerate(parts) if recovery_is_right(data.train, part.training, recoveries["oof"])]
        lungs = dict(zip(trusted, _learn_lungs(data, [parts[i].training for i in trusted]), strict=True))

    def lift(place: int) -> Predictions:
        name, chosen, training = parts[place]
        on_grid = labels_are_on_grid(data.train, training)
        lung = recovery = None
        weight = 0.0
        if place in lungs:
            lung, lung_miss = lungs[place]
            weight = weigh_lung(lung_miss, misses[name])
        if lung or (run.recovers and is_too_rounded_to_tell(data.train, training, recoveries["oof"])):
            recovery = recoveries[name]

        def lift_chunk(part: np.ndarray) -> Predictions:
            advance(len(part))
            known = recovery and recovery.select(part)
            return lift_predictions(files[name], part, given[name], on_grid, known, lung, weight)

        return predict_in_threads(lift_chunk, chosen, cores)

    test, *out_of_fold = map(lift, range(len(parts)))
    results = {TEST: test, OUT_OF_FOLD: concatenate(out_of_fold)} if run.has_cv else {TEST: test}
    with lock_folder(job.folder):
        for name, predictions in results.items():
            predictions.save(job.folder / name)
        job.predicting.write(results, predicted_by=fingerprint_predicting(run), seconds=time.monotonic() - began)


def _learn_lungs(data: Dataset, trainings: list[np.ndarray]) -> list[tuple[Lung, float]]:
    """Side by side, each in a process of its own, since torch has one seed a process."""
    errands = [partial(_learn_one_lung, data.folder.resolve(), data.cache.resolve(), each) for each in trainings]
    outcomes = run_locally(errands, ["cpu"] * joblib.cpu_count(), False, lambda: None)
    for outcome in outcomes:
        if outcome.failure:
            raise UserError(f"A lung could not be trained: {outcome.failure}")
    return [pickle.loads(outcome.result) for outcome in outcomes]


def _learn_one_lung(folder: Path, cache: Path, training: np.ndarray, device: str) -> bytes:
    """As bytes, since a pipe would share a tensor's memory with a process that is about to end."""
    prepare_cpu(1)
    return pickle.dumps(learn_lung(Dataset(folder, cache), training))


def _read_given(run: Run, name: str) -> np.ndarray:
    path = run.folder / f"given-{name}.npy"
    try:
        given = np.load(path)
    except (ValueError, EOFError):
        given = np.empty(0)
    if digest_parts(given) != run.config["sources"][name]:
        raise UserError(f"{path} is damaged. Import the predictions again.")
    return np.asarray(given)
