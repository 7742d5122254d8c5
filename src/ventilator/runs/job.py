"""One job's work: train a fold's network and gap filler, then predict its validation breaths and the test file."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ventilator.data.grid import is_on_grid
from ventilator.errors import OutOfTime, UserError
from ventilator.files import digest_file, lock_folder, read_json, write_json
from ventilator.models.gaps import Recovered
from ventilator.rig.recovery import Recovery
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import DONE, FILLER, HISTORY, NETWORK, OUT_OF_FOLD, TEST, Job, Run
from ventilator.runs.inference import build_network, load_predictor
from ventilator.runs.predictions import Predictions, combine
from ventilator.training.checkpoints import delete_checkpoints, load_tensors, save_tensors
from ventilator.training.devices import prepare_cpu
from ventilator.training.examples import Examples
from ventilator.training.loop import Watch, fit_scaling, train_network

LOCK_PATIENCE = 3.0  # s: long enough for the workers of a killed command to notice and leave
PROGRESS = ".progress"


@dataclass(frozen=True)
class Task:
    """A job, with all that another process or machine needs to do it."""

    job: Job
    input_folder: Path
    cache: Path
    deadline: float  # Unix time

    def __call__(self, device: str) -> None:
        with lock_folder(self.job.folder, LOCK_PATIENCE):
            if not self.job.read_receipt():
                if time.time() > self.deadline:
                    raise OutOfTime
                _Work(self, device).complete()

    def read_progress(self) -> int:
        """Optimiser steps done, as last reported."""
        try:
            return int((self.job.folder / PROGRESS).read_text())
        except (OSError, ValueError):
            return 0


class _Work:
    def __init__(self, task: Task, device: str) -> None:
        self.task, self.job, self.device = task, task.job, device
        self.run = Run(task.job.run_folder)
        self.settings = self.run.settings
        prepare_cpu(self.settings.threads)
        self.data = Dataset(task.input_folder, task.cache)
        self.run.require_same_data(self.data.record)
        self.run.require_same_features()  # a queued job imports the code as it is when its turn comes
        held_out = (self.run.read_folds(self.data) == self.job.fold) & self.run.has_cv
        # Breath numbers, in the data set's shared order.
        self.training, self.validation = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        self.test = np.arange(len(self.data.train), len(self.data))

    def complete(self) -> None:
        folder = self.job.folder
        self._delete_damaged_files()
        self._train(NETWORK, self.settings.steps)
        if self._recovery is not None:
            self._train(FILLER, self.settings.count_filler_steps())

        began = time.monotonic()
        predictor = load_predictor(self.run, self.job, self.device)
        for name, breaths, numbers, offset in (
            (OUT_OF_FOLD, self.data.train, self.validation, 0),
            (TEST, self.data.test, self.test, len(self.data.train)),
        ):
            recovery = self._recovery and self._recovery.select(numbers)
            predictor.predict(breaths, numbers - offset, recovery).save(folder / name)
        names = [name for name in (NETWORK, FILLER, OUT_OF_FOLD, TEST) if (folder / name).exists()]
        seconds = (
            time.monotonic() - began + sum(history[-1]["seconds"] for history in self.job.read_histories().values())
        )
        receipt = {"files": {name: digest_file(folder / name) for name in names}, "seconds": seconds}
        write_json(folder / DONE, receipt | {"device": self.device, "origin": self.job.origin})

    def _delete_damaged_files(self) -> None:
        for leftover in self.job.folder.glob(".*.tmp"):
            leftover.unlink()
        with suppress(FileNotFoundError, UserError):
            for name, digest in read_json(self.job.folder / DONE)["files"].items():
                if (path := self.job.folder / name).exists() and digest_file(path) != digest:
                    path.unlink()
        (self.job.folder / DONE).unlink(missing_ok=True)

    def _train(self, name: str, steps: int) -> None:
        """Weights that are there, readable and this job's own are kept."""
        path, fills_gaps = self.job.folder / name, name == FILLER
        with suppress(FileNotFoundError, UserError):
            if load_tensors(path)[1]["origin"] == self.job.origin:
                return
        seed = int(np.random.SeedSequence([self.job.seed, self.job.fold, fills_gaps]).generate_state(1)[0])
        torch.manual_seed(seed)
        network = build_network(self.run, fills_gaps).to(self.device)
        examples = self._make_filler_examples() if fills_gaps else self._make_network_examples()
        start = self._find_source("warm_start")
        if start and (start[0].folder / name).exists():
            network.load_state_dict(load_tensors(start[0].folder / name)[0])
        else:
            fit_scaling(network, replace(examples, pool=self._examples.pool))
        validation = replace(examples, pressure=self._gather_labels(self.validation), pool=self._put(self.validation))
        earlier_steps = fills_gaps * self.settings.steps
        watch = Watch(
            path.with_suffix(""),
            validation if len(self.validation) else None,
            lambda step: self._report(earlier_steps + step),
            self.task.deadline,
        )
        history = train_network(network, examples, self.settings, steps, seed, watch)
        write_json(self.job.folder / HISTORY, self.job.read_histories() | {path.stem: history})
        save_tensors(path, network.state_dict(), {"on_grid": self._on_grid, "origin": self.job.origin})
        delete_checkpoints(path.with_suffix(""))

    @cached_property
    def _examples(self) -> Examples:
        """With the training folds' labels, and no others."""
        window = self.run.window
        features = self.data.load_features(window, self.settings.features)
        real = np.arange(window) < np.concatenate([self.data.train.lengths, self.data.test.lengths])[:, None]
        labels = self._gather_labels(self.training)
        return Examples(self._put(features), self._put(real), labels, self._put(self.training))

    @cached_property
    def _on_grid(self) -> bool:
        rows, scored = self.data.train.locate_scored(self.training, self.run.window)
        return is_on_grid(self.data.train.pressure[rows[scored]])

    @cached_property
    def _recovery(self) -> Recovery | None:
        """None also if the training breaths, or their labels, are not from the rig."""
        if not self.settings.recover or not self._on_grid:
            return None
        recovery = self.data.load_recovery()
        return recovery if (recovery.level[self.training] >= 0).any() else None

    def _make_network_examples(self) -> Examples:
        teachers = self._find_source("pseudo_labels")
        if not teachers:
            return self._examples
        rows, scored = self.data.test.locate_scored(np.arange(len(self.test)), self.run.window)
        predictions = combine([Predictions.load(job.folder / TEST) for job in teachers], "median")
        guesses = np.full(rows.shape, np.nan, np.float32)
        guesses[scored] = predictions.align(self.data.test.id[rows[scored]]).network  # nothing that was recovered
        labels = torch.cat([self._examples.pressure[: len(self.data.train)], self._put(guesses)])
        return replace(self._examples, pressure=labels, pool=self._put(np.append(self.training, self.test)))

    def _make_filler_examples(self) -> Examples:
        assert self._recovery is not None
        recovered = Recovered.from_recovery(self._recovery, self.run.window, torch.device(self.device))
        examples = replace(self._examples, recovered=recovered)
        if not self.settings.learn_recovered:
            return examples
        others = np.append(self.validation, self.test)
        blind = self._put(others[(self._recovery.level[others] >= 0).any(axis=1)])
        labels = examples.pressure.index_copy(0, blind, recovered.pressure[blind])
        return replace(examples, pressure=labels, pool=torch.cat([examples.pool, blind]))

    def _gather_labels(self, chosen: np.ndarray) -> Tensor:
        """(all breaths, window): NaN but for the scored rows of the chosen training breaths."""
        labels = np.full((len(self.data), self.run.window), np.nan, np.float32)
        rows, scored = self.data.train.locate_scored(chosen, self.run.window)
        labels[chosen] = np.where(scored, self.data.train.pressure[rows], np.nan)
        return self._put(labels)

    def _find_source(self, use: str) -> list[Job]:
        """This fold's jobs in the run that it learns from, those of the same seed first."""
        if not (name := getattr(self.settings, use)):
            return []
        source = Run(self.run.folder.parent / name)
        if source.compute_stamp() != self.run.config["sources"][use]:
            raise UserError(f"Run {name} has changed since run {self.run.name} began to learn from it.")
        jobs = [job for job in source.jobs if job.fold == self.job.fold] if self.run.has_cv else source.jobs
        return sorted(jobs or source.jobs, key=lambda job: job.seed != self.job.seed)

    def _put(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _report(self, steps: int) -> None:
        write_json(self.job.folder / PROGRESS, steps, durable=False)
