"""Doing one job's steps: each of its models that is missing, then its predictions."""

import importlib
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ventilator.errors import OutOfTime
from ventilator.files import lock_folder
from ventilator.fingerprints import read_package
from ventilator.jobs.curves import Curves
from ventilator.jobs.saved_models import load_predictor, predict_for_job
from ventilator.models.network import Network
from ventilator.pipeline.ensemble import gather_test
from ventilator.pipeline.recipe import Recipe, train_models
from ventilator.pipeline.score import measure_errors
from ventilator.pipeline.split import Fold
from ventilator.plugins import Plugin
from ventilator.recovery.trust import is_too_rounded_to_tell, labels_are_on_grid
from ventilator.registry import BACKBONES
from ventilator.runs import code
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import OUT_OF_FOLD, TEST, Job
from ventilator.runs.teachers import find_lessons
from ventilator.runs.weights import load_model, save_model
from ventilator.training.checkpoints import delete_checkpoints
from ventilator.training.devices import prepare_cpu
from ventilator.training.loop import History, Watch


def is_due(job: Job) -> bool:
    """Unfinished, or with predictions that other code made."""
    return not job.read_receipt() or bool(code.list_predicting_edits(job))


def load_all_code(plugins: Iterable[Plugin] = ()) -> None:
    """Import now what would be imported later, so that the code that runs is the code that was fingerprinted."""
    read_package()
    for module in ("ventilator.recovery.kernel", "ventilator.models.heads", "tensorboardX"):
        importlib.import_module(module)
    for entry in BACKBONES.values():
        with suppress(Exception):  # a broken backbone stops only the runs that use it
            entry.load()
    for plugin in plugins:
        plugin.load()


@dataclass(frozen=True)
class Task:
    """A job, with all that another process or machine needs to do it."""

    job: Job
    input_folder: Path
    cache: Path
    deadline: float  # Unix time
    plugins: tuple[Plugin, ...] = ()
    observe: Callable[[str, History], None] | None = None  # hears a model's name and its curve

    def __call__(self, device: str) -> None:
        load_all_code(self.plugins)
        with lock_folder(self.job.folder):  # if a twin command is doing this job, wait for it
            if is_due(self.job):
                if time.time() > self.deadline:
                    raise OutOfTime
                self._do_steps(device)

    def _do_steps(self, device: str) -> None:
        job, run = self.job, self.job.run
        for leftover in job.folder.glob(".*.tmp"):
            leftover.unlink()
        prepare_cpu(run.settings.threads)
        data = Dataset(self.input_folder, self.cache)
        run.require_same_data(data.record)
        held_out = (run.read_folds(data) == job.fold) & run.has_cv
        split = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        fold = Fold(data, run.settings, run.window, job.fold, job.seed, *split, device)

        read_pseudo_labels = partial(self._read_pseudo_labels, fold)
        models = train_models(fold, partial(self._train, fold), self._find_start, read_pseudo_labels)
        self._predict(fold, list(models))

    def _train(self, fold: Fold, model: str, recipe: Recipe) -> Any:
        """The model as it is stored, whether it is trained now or was before."""
        job, step = self.job, self.job.get_training(model)
        stem = job.folder / model
        if not job.read_training(model):
            if code.list_training_edits(job.run):  # a queued job imports the code as it is when its turn comes
                raise code.refuse_other_code(job.run, "this job would mix the two")
            with closing(Curves(job, model)) as curves:

                def report(done: int, history: History) -> None:
                    curves.update(done, history)
                    if self.observe:
                        self.observe(model, history)

                trained = recipe(Watch(stem, None, report, self.deadline, repr(step.inputs)))
            save_model(job, model, trained, labels_are_on_grid(fold.data.train, fold.training))
        step.write([job.locate_weights(model).name])
        delete_checkpoints(stem)
        return load_model(job, model)[0]

    def _find_start(self, model: str) -> Network | None:
        lessons = find_lessons(self.job, "warm_start", model)
        return load_model(lessons[0], model)[0] if lessons else None

    def _read_pseudo_labels(self, fold: Fold) -> np.ndarray | None:
        """(test breaths, window): what the teacher's plain networks predict, and so nothing that was recovered."""
        if not (lessons := find_lessons(self.job, "pseudo_labels")):
            return None
        test = fold.data.test
        rows, scored = test.locate_scored(np.arange(len(test)), fold.window)
        labels = np.full(rows.shape, np.nan, np.float32)
        labels[scored] = gather_test(lessons, "median").align(test.id[rows[scored]]).network
        return labels

    def _predict(self, fold: Fold, models: list[str]) -> None:
        job, data = self.job, fold.data
        began = time.monotonic()
        predictor = load_predictor(job, models, fold.device)
        # Without gap models, the test file still gets what an imported one would.
        recovers = "filler" in models or (
            job.run.recovers and is_too_rounded_to_tell(data.train, fold.training, fold.train_recovery)
        )
        of_train, of_test = (data.load_recovery(which) if recovers else None for which in ("train", "test"))
        out_of_fold = predict_for_job(predictor, data.train, fold.validation, of_train, fold)
        test = predict_for_job(predictor, data.test, np.arange(len(data.test)), of_test, fold)
        out_of_fold.save(job.folder / OUT_OF_FOLD)
        test.save(job.folder / TEST)
        training_seconds = sum(history[-1]["seconds"] for history in job.read_histories().values())
        job.predicting.write(
            [*(job.locate_weights(model).name for model in models), OUT_OF_FOLD, TEST],
            recovered=recovers,
            predicted_by=code.fingerprint_predicting(job.run),
            score=measure_errors(data.train, out_of_fold, fold.validation).summarise() if job.run.has_cv else None,
            seconds=training_seconds + time.monotonic() - began,
            device=fold.device,
        )
