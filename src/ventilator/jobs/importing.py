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
from ventilator.jobs.local import gather_results
from ventilator.jobs.results import ensemble_run
from ventilator.jobs.saved_models import predict_in_threads
from ventilator.models.lung import Lung
from ventilator.pipeline.lift import learn_lung, lift_predictions, measure_miss, weigh_lung
from ventilator.recovery.trust import is_too_rounded_to_tell, labels_are_on_grid, recovery_is_right
from ventilator.runs.code import fingerprint_predicting
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import FOLDS, OUT_OF_FOLD, TEST, Run
from ventilator.runs.provenance import save_config, start_config
from ventilator.runs.workspace import replace_folder, require_replaceable
from ventilator.threads import Advance, ignore_progress
from ventilator.training.devices import prepare_cpu


class _Part(NamedTuple):
    """The test file, or one fold of the training file."""

    which: str  # "train" or "test"
    given: np.ndarray  # a pressure for each row of that file
    chosen: np.ndarray  # its breaths
    training: np.ndarray  # the training breaths whose labels may serve them


class _Learnt(NamedTuple):
    lung: Lung
    miss: float  # one step ahead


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
    parts = _list_parts(run, data)
    lungs = _learn_lungs(data, parts) if run.recovers else {}
    test, *out_of_fold = (_lift(part, data, run.recovers, lungs.get(i), advance) for i, part in enumerate(parts))
    results = {TEST: test, OUT_OF_FOLD: concatenate(out_of_fold)} if run.has_cv else {TEST: test}
    with lock_folder(job.folder):
        for name, predictions in results.items():
            predictions.save(job.folder / name)
        job.predicting.write(results, predicted_by=fingerprint_predicting(run), seconds=time.monotonic() - began)


def _list_parts(run: Run, data: Dataset) -> list[_Part]:
    parts = [_Part("test", _read_given(run, "test"), np.arange(len(data.test)), np.arange(len(data.train)))]
    if run.has_cv:
        given = _read_given(run, "oof")
        folds = run.read_folds(data)
        for fold in np.unique(folds):
            parts.append(_Part("train", given, np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)))
    return parts


def _lift(part: _Part, data: Dataset, recovers: bool, learnt: _Learnt | None, advance: Advance) -> Predictions:
    cores = joblib.cpu_count()
    breaths = data.train if part.which == "train" else data.test
    on_grid = labels_are_on_grid(data.train, part.training)
    lung = recovery = None
    weight = 0.0
    if learnt:
        lung = learnt.lung
        recovery = data.load_recovery(part.which, cores)
        weight = weigh_lung(learnt.miss, measure_miss(breaths, part.given, recovery))
    elif recovers and is_too_rounded_to_tell(data.train, part.training, data.load_recovery("train", cores)):
        recovery = data.load_recovery(part.which, cores)

    def lift_chunk(chosen: np.ndarray) -> Predictions:
        advance(len(chosen))
        known = recovery and recovery.select(chosen)
        return lift_predictions(breaths, chosen, part.given, on_grid, known, lung, weight)

    return predict_in_threads(lift_chunk, part.chosen, cores)


def _learn_lungs(data: Dataset, parts: list[_Part]) -> dict[int, _Learnt]:
    """For the parts whose labels bear recovery out, by place. A process each, since torch has one seed a process."""
    recovery = data.load_recovery("train", joblib.cpu_count())
    errands = {
        place: partial(_learn_one_lung, data.folder.resolve(), data.cache.resolve(), part.training)
        for place, part in enumerate(parts)
        if recovery_is_right(data.train, part.training, recovery)
    }
    results = gather_results(list(errands.values()), ["cpu"] * joblib.cpu_count(), "Training a lung")
    return {place: _Learnt(*pickle.loads(result)) for place, result in zip(errands, results, strict=True)}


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
