"""A sweep's trials. Each is a run of its own inside the sweep's folder, and Optuna's journal lies beside them."""

import json
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial, TrialState

from ventilator.errors import Diverged, OutOfTime, UserError
from ventilator.files import lock_folder, read_json, write_json
from ventilator.jobs.schedule import schedule_jobs
from ventilator.jobs.search_space import SearchSpace, apply_values
from ventilator.jobs.worker import Task, load_all_code
from ventilator.pipeline.held_out import load_held_out
from ventilator.runs.code import list_edits
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import SWEEP, Run, list_runs
from ventilator.runs.planning import Request, draft_run
from ventilator.runs.workspace import Workspace
from ventilator.settings import to_option
from ventilator.training.loop import HISTORY_POINTS, History

UNPRUNED_TRIALS = 3
# A high rate looks bad until it has fallen. So nothing is stopped before halfway, and then only the worst third.
PRUNING_START = HISTORY_POINTS // 2
KEPT_PERCENT = 67


class _Journal(BaseJournalBackend):
    """Written whole under the folder's lock, so that a kill leaves neither half a line nor a stale lock."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return read_json(self.path)[log_number_from:] if self.path.exists() else []

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        write_json(self.path, self.read_logs(0) + logs)


@dataclass(frozen=True)
class Search:
    workspace: Workspace
    folder: Path
    input_folder: Path
    base: Request
    space: SearchSpace
    folds: list[int]
    count: int
    deadline: float  # Unix time

    def begin(self, data: Dataset) -> None:
        """Start the sweep, or make sure that it is carried on as it began."""
        began = {
            "data": [data.record.train_digest, data.record.test_digest],
            "--preset": self.base.preset,
            **{to_option(name): value for name, value in self.base.overrides.items()},
            "--fold": self.folds,
            "--fold-file": self.base.fold_file and str(self.base.fold_file),
            "[search]": self.space.table,
        }
        with lock_folder(self.folder):
            if (self.folder / SWEEP).exists():
                then, now = read_json(self.folder / SWEEP), json.loads(json.dumps(began))
                if changed := [name for name in then | now if then.get(name) != now.get(name)]:
                    earlier = "; ".join(f"{name} {then.get(name, 'left out')}" for name in changed)
                    raise UserError(
                        f"Sweep {self.folder.name} began with {earlier}. Repeat that, or choose another --name."
                    )
            elif any(self.folder.glob("[!.]*")):
                raise UserError(f"{self.folder} holds a run or other files. Choose another --name.")
            write_json(self.folder / SWEEP, began)
        self.require_same_code()

    def require_same_code(self) -> None:
        runs = [Run(folder) for folder in list_runs(self.folder / "trials")]
        if edits := sorted({file for run in runs if any(j.holds_work for j in run.jobs) for file in list_edits(run)}):
            raise UserError(
                f"{', '.join(edits)} changed since sweep {self.folder.name} began, so its trials would not compare. "
                "Undo the edit, or choose another --name."
            )

    def locate_trial(self, number: int) -> Path:
        return self.folder / "trials" / str(number)

    @contextmanager
    def open_study(self, seed: int = 0) -> Iterator[tuple[optuna.Study, optuna.storages.BaseStorage]]:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with lock_folder(self.folder), warnings.catch_warnings(action="ignore"):
            storage = optuna.storages.JournalStorage(_Journal(self.folder / "journal.json"))
            sampler = optuna.samplers.TPESampler(n_startup_trials=2, seed=seed)
            pruner = optuna.pruners.PercentilePruner(KEPT_PERCENT, UNPRUNED_TRIALS, PRUNING_START)
            if storage.get_all_studies():
                yield optuna.load_study(study_name="sweep", storage=storage, sampler=sampler, pruner=pruner), storage
            else:
                yield optuna.create_study(study_name="sweep", storage=storage, sampler=sampler, pruner=pruner), storage

    def list_trials(self) -> list[FrozenTrial]:
        with self.open_study() as (study, _):
            return study.trials[: self.count]


@dataclass(frozen=True)
class Trial:
    """Work for an executor. Done again after a kill, it has the same values and resumes from its checkpoints."""

    search: Search
    number: int

    def __call__(self, device: str) -> None:
        search = self.search
        if time.time() > search.deadline:
            raise OutOfTime
        load_all_code(search.base.plugins)
        try:
            score = self._train(apply_values(search.base, self._draw_values()), device)
        except optuna.TrialPruned:
            self._end(TrialState.PRUNED)
        except Diverged:
            self._end(TrialState.FAIL)
        else:
            self._end(TrialState.COMPLETE, score)

    def _draw_values(self) -> dict[str, Any]:
        """As late as can be, so that the sampler knows the most."""
        space = self.search.space
        with self.search.open_study(seed=self.number) as (study, storage):
            while len(study.trials) <= self.number:
                study.ask()
            trial = study.trials[self.number]
            if len(trial.params) < len(space.table):
                drawn = space.draw(study, trial)
                for name, distribution in space.get_distributions().items():
                    value = distribution.to_internal_repr(drawn[name])
                    storage.set_trial_param(self._find_id(storage), name, value, distribution)
            return space.read_values(study.trials[self.number].params)

    def _train(self, request: Request, device: str) -> float:
        search = self.search
        data = Dataset(search.input_folder, search.workspace.cache)
        with lock_folder(folder := search.locate_trial(self.number)):
            draft = draft_run(search.workspace, folder, data, request)
            run, jobs = schedule_jobs(draft, request.plugins, search.folds, force=False)
        first = next(job for job in run.jobs if not search.folds or job.fold in search.folds)
        for job in jobs:
            observe = partial(self._watch, set()) if job == first else None
            Task(job, search.input_folder, search.workspace.cache, search.deadline, request.plugins, observe)(device)
        return float(load_held_out(run, data).errors.final.mean())

    def _watch(self, reported: set[int], model: str, history: History) -> None:
        """The first job's plain network decides whether the trial goes on."""
        if model != "network" or not history or len(history) in reported:
            return
        reported.add(len(history))
        with self.search.open_study() as (study, storage):
            trial = optuna.Trial(study, self._find_id(storage))
            trial.report(history[-1]["validation"] or 0, len(history))
            if len(history) < HISTORY_POINTS and trial.should_prune():
                raise optuna.TrialPruned

    def _end(self, state: TrialState, score: float | None = None) -> None:
        with self.search.open_study() as (study, _):
            study.tell(self.number, score, state, skip_if_finished=True)

    def _find_id(self, storage: optuna.storages.BaseStorage) -> int:
        return storage.get_trial_id_from_study_id_trial_number(storage.get_study_id_from_name("sweep"), self.number)
