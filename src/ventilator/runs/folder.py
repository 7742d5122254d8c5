"""A run's folder: what it was made from, and its jobs."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ventilator.data.folds import read_folds
from ventilator.errors import UserError
from ventilator.files import digest_parts, read_json
from ventilator.runs import format1
from ventilator.runs.dataset import DataRecord, Dataset
from ventilator.runs.step import Record, Step
from ventilator.settings import Settings, load_settings

FORMAT_VERSION = 2
CONFIG = "config.json"
FOLDS = "folds.csv"
OUT_OF_FOLD = "oof.parquet"
TEST = "test.parquet"
HISTORY = "history.json"
DONE = "done.json"
FORCED = ".forced"
SWEEP = "sweep.json"
LEDGER = "submissions.json"
REPORT = "report.html"


@dataclass(frozen=True)
class Job:
    """One fold and seed of a run. Its steps are its models and then its predictions."""

    run: "Run" = field(compare=False)
    fold: int
    seed: int

    @property
    def label(self) -> str:
        return "imported" if self.run.kind == "imported" else f"fold{self.fold}/seed{self.seed}"

    @property
    def folder(self) -> Path:
        return self.run.folder / self.label

    @property
    def origin(self) -> str:
        return digest_parts(repr((self.run.identity, self.fold, self.seed)))

    @property
    def holds_work(self) -> bool:
        return any(self.folder.glob("*.safetensors"))

    def locate_weights(self, model: str) -> Path:
        return self.folder / f"{model}.safetensors"

    def get_training(self, model: str) -> Step:
        return Step(self.folder / f"{model}.json", {"origin": self.origin, "trained_by": self.run.code.get(model)})

    def read_training(self, model: str) -> Record | None:
        step = self.get_training(model)
        if step.path.exists():
            return step.read()
        return format1.read_trained(self.locate_weights(model), self.origin, self.folder / DONE)

    @property
    def predicting(self) -> Step:
        inputs = {"origin": self.origin, "trained_by": self.run.code.get("network"), "recover": self.run.recovers}
        return Step(self.folder / DONE, inputs)

    def read_receipt(self) -> Record | None:
        """The record of the last step, which also vouches for the weights that it used."""
        receipt = self.predicting.read()
        if receipt and "recover" not in receipt:  # format 1: it is of the run as that began
            return (
                receipt if self.run.config.get("began_with", {}).get("recover") in (None, self.run.recovers) else None
            )
        return receipt

    def read_histories(self) -> dict[str, list[dict[str, Any]]]:
        """Each model's learning curve, so far."""
        try:
            return dict(read_json(self.folder / HISTORY))
        except (OSError, UserError):
            return {}


class Member(NamedTuple):
    run: "Run"
    weight: float | None


class Run:
    """Trained here, imported, or a blend of copies of other runs. Given a `config`, it need not be on disk yet."""

    def __init__(self, folder: Path, config: dict[str, Any] | None = None) -> None:
        self.folder = folder
        self.name = folder.name
        self.submission_path = folder / "submission.csv"
        self.metrics_path = folder / "metrics.json"
        if config is None and (folder / SWEEP).exists():
            raise UserError(f"{folder} is a sweep. Make a run of its best trial: run --config {folder / 'best.toml'}")
        if config is None and not is_run(folder):
            others = ", ".join(path.name for path in list_runs(folder.parent)) or "none"
            raise UserError(f"There is no run in {folder}. Runs beside it: {others}.")
        self.config: dict[str, Any] = config or read_json(folder / CONFIG)
        try:
            if self.config["format_version"] not in range(1, FORMAT_VERSION + 1):
                raise UserError(f"It has format version {self.config['format_version']}.")
            self.data = DataRecord(**self.config["data"])
            self.kind: Literal["trained", "imported", "blend"] = "trained"
            if "members" in self.config:
                self.kind = "blend"
            elif "imported" in self.config:
                self.kind = "imported"
            else:
                self._settings = load_settings(format1.upgrade_settings(self.config["settings"]))
        except (UserError, KeyError, TypeError, ValueError) as error:
            reason = error if isinstance(error, UserError) else f"It is damaged ({error!r})."
            raise UserError(f"Cannot use {folder / CONFIG}. {reason} Upgrade ventilator, or restore it.") from None

    @property
    def settings(self) -> Settings:
        if self.kind == "blend":
            raise UserError(f"Run {self.name} is a blend. Train its members, then blend them again.")
        if self.kind == "imported":
            raise UserError(f"Run {self.name} was imported, so it has predictions but no models.")
        return self._settings

    @property
    def window(self) -> int:
        return int(self.config["window"])

    @property
    def recovers(self) -> bool:
        return bool(self.config["imported"]["recover"]) if self.kind == "imported" else self.settings.recover

    @property
    def code(self) -> dict[str, dict[str, str]]:
        """The fingerprint of the code that trains each model. Format 1 has none."""
        return dict(self.config.get("code", {}))

    @property
    def is_unrecorded(self) -> bool:
        """Whether it holds models of format 1, whose code is unknown."""
        return self.kind == "trained" and bool(self.config.get("unrecorded", "code" not in self.config))

    @cached_property
    def members(self) -> list[Member]:
        return [Member(Run(self.folder / "members" / m["name"]), m["weight"]) for m in self.config.get("members", [])]

    def list_leaves(self) -> list["Run"]:
        """The runs with jobs that this one is made of."""
        return [leaf for member in self.members for leaf in member.run.list_leaves()] or [self]

    @property
    def jobs(self) -> list[Job]:
        if self.kind == "imported":
            return [Job(self, 0, 0)]
        settings = self.settings
        seeds = range(settings.seed, settings.seed + settings.seeds)
        return [Job(self, fold, seed) for fold in range(1 if settings.all_data else settings.folds) for seed in seeds]

    @cached_property
    def identity(self) -> str:
        """A digest of the settings, folds and data. It is the same for every copy, and stays as the run grows."""
        began_with = self.config.get("settings", {}) | self.config.get("began_with", {})
        settings = {name: value for name, value in began_with.items() if value is not None} or None
        parts = [settings, self.config.get("folds_digest"), self.config.get("sources")]
        return digest_parts(json.dumps([*parts, self.data.train_digest, self.data.test_digest], sort_keys=True))

    def is_same_experiment(self, other: "Run") -> bool:
        def describe(run: Run) -> list[object]:
            return [(leaf.identity, leaf.code.get("network")) for leaf in run.list_leaves()]

        return describe(self) == describe(other)

    @property
    def has_started(self) -> bool:
        return self.kind != "trained" or any(job.folder.exists() for job in self.jobs)

    @property
    def has_cv(self) -> bool:
        if self.kind == "blend":
            return all(member.run.has_cv for member in self.members)
        return bool(self.config["imported"]["oof"]) if self.kind == "imported" else not self.settings.all_data

    def read_folds(self, data: Dataset) -> np.ndarray:
        """Each training breath's fold, from the run's own copy."""
        if self.kind == "blend":  # an imported run's folds are only a guess
            return min(self.list_leaves(), key=lambda leaf: leaf.kind == "imported").read_folds(data)
        folds = read_folds(self.folder / FOLDS, data.train.breath_id)
        if digest_parts(folds) != self.config["folds_digest"]:
            raise UserError(f"{self.folder / FOLDS} was changed. For other folds, start a run with --fold-file.")
        return folds

    def read_metrics(self) -> dict[str, Any]:
        """Empty before the first ensemble. They may be stale."""
        return read_json(self.metrics_path) if self.metrics_path.exists() else {}

    def require_same_data(self, record: DataRecord) -> None:
        for name, then, now in (
            ("training", self.data.train_digest, record.train_digest),
            ("test", self.data.test_digest, record.test_digest),
        ):
            if then != now:
                raise UserError(
                    f"The {name} data in {record.input} are not those of run {self.name}. Point --input at its data, "
                    "start a new run with another --name, or use `predict` for a new test file."
                )


def is_run(folder: Path) -> bool:
    return (folder / CONFIG).is_file()


def find_enclosing_run(path: Path) -> Path | None:
    """The outermost run's folder that this resolved path lies in."""
    return next((folder for folder in reversed(path.parents) if _holds_our_config(folder)), None)


def _holds_our_config(folder: Path) -> bool:
    return is_run(folder) and b'"train_digest"' in (folder / CONFIG).read_bytes()


def list_runs(outputs: Path) -> list[Path]:
    return sorted(folder for folder in outputs.glob("[!.]*") if is_run(folder))
