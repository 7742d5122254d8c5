"""A run, as Python sees it."""

import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from ventilator.data.predictions import make_submission
from ventilator.frames import SOURCE, answer_frame, read_frame
from ventilator.jobs.saved_models import SavedModels
from ventilator.pipeline.held_out import HeldOut, load_held_out
from ventilator.pipeline.score import break_down
from ventilator.plugins import load_plugins
from ventilator.runs.code import describe_edits
from ventilator.runs.folder import Run
from ventilator.runs.spelling import describe_run
from ventilator.runs.status import require_current
from ventilator.runs.workspace import Workspace
from ventilator.training.devices import choose_device


class LoadedRun:
    def __init__(self, folder: str | Path, device: str, recover: bool | None, plugins: Sequence[str | Path]) -> None:
        self.folder = Path(folder).absolute()
        self._run = Run(self.folder)
        self._device = device
        self._recover = recover
        self._plugins = load_plugins(map(Path, plugins))

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json. Stale metrics raise UserError."""
        metrics = require_current(Run(self.folder))
        self._warn_of_edits()
        return metrics

    def score(self, input: str | Path | None = None) -> dict[str, Any]:
        """Like `metrics["cv"]`, but on the folds that are finished so far."""
        with self._open_held_out(input) as held_out:
            return break_down(held_out.data.train, held_out.folds, held_out.errors)

    def __repr__(self) -> str:
        return f"<ventilator run {self._run.name}: {describe_run(self._run)}>"

    @cached_property
    def _models(self) -> SavedModels:
        return SavedModels(Run(self.folder), choose_device(self._device), self._recover)

    def predict(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`id` and `pressure`, with the rows and index of `frame`."""
        for plugin in self._plugins:
            plugin.load()  # another version may have taken its place
        breaths, ids = read_frame(frame)
        self._run.data.require_seen(breaths, SOURCE)
        predictions = self._models.predict(breaths)
        self._warn_of_edits()
        return answer_frame(frame, ids, make_submission(breaths, predictions))

    def oof(self, input: str | Path | None = None) -> pd.DataFrame:
        """The table that `export` writes. `input` names the folder with the run's data, if they have moved."""
        with self._open_held_out(input) as held_out:
            return pd.DataFrame(held_out.tabulate())

    @contextmanager
    def _open_held_out(self, input: str | Path | None) -> Iterator[HeldOut]:
        outputs = self.folder.parent
        self._warn_of_edits()
        with tempfile.TemporaryDirectory() as scratch:
            has_cache = outputs.name == "outputs" and os.access(outputs / ".cache", os.W_OK)
            workspace = Workspace(outputs.parent if has_cache else Path(scratch))
            data = workspace.open_data_of(self._run, Path(input) if input else None)
            yield load_held_out(Run(self.folder), data)

    def _warn_of_edits(self) -> None:
        if notice := describe_edits(self._run):
            warnings.warn(notice, stacklevel=3)
