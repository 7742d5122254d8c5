"""A run's folder: what it was made from, its jobs, and whether its results are current."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ventilator.data.features import probe_features
from ventilator.data.folds import read_folds
from ventilator.errors import UserError
from ventilator.files import digest_file, digest_parts, read_json, write_json
from ventilator.runs.dataset import DataRecord, Dataset
from ventilator.settings import Settings, load_settings, resolve_settings

FORMAT_VERSION = 1
NETWORK, FILLER, HISTORY = "network.safetensors", "filler.safetensors", "history.json"
OUT_OF_FOLD, TEST = "oof.parquet", "test.parquet"
DONE, LEDGER, REPORT = "done.json", "submissions.json", "report.html"


@dataclass(frozen=True)
class Job:
    """The unit of work: one fold and seed of one run."""

    run_folder: Path
    fold: int
    seed: int
    origin: str  # a digest of the settings, data, fold and seed, which its weights and its receipt carry

    @property
    def label(self) -> str:
        return f"fold{self.fold}/seed{self.seed}"

    @property
    def folder(self) -> Path:
        return self.run_folder / self.label

    def read_histories(self) -> dict[str, list[dict[str, Any]]]:
        """The learning curves of the network and the gap filler."""
        return read_json(self.folder / HISTORY) if (self.folder / HISTORY).exists() else {}

    def read_receipt(self) -> dict[str, Any] | None:
        """What the job wrote as its last act, provided that the files it lists are still the same."""
        try:
            receipt: dict[str, Any] = read_json(self.folder / DONE)
            whole = all(digest_file(self.folder / name) == digest for name, digest in receipt["files"].items())
        except (FileNotFoundError, UserError):
            return None
        return receipt if whole and receipt["origin"] == self.origin else None


class Member(NamedTuple):
    run: "Run"
    weight: float | None


class Run:
    """A trained run, or a blend of copies of other runs."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, folder.name
        self.submission_path, self.metrics_path = folder / "submission.csv", folder / "metrics.json"
        if not is_run(folder):
            others = ", ".join(path.name for path in list_runs(folder.parent)) or "none"
            raise UserError(f"There is no run in {folder}. Runs beside it: {others}.")
        self.config: dict[str, Any] = read_json(folder / "config.json")
        if self.config.get("format_version") != FORMAT_VERSION:
            raise UserError(f"{folder} has format version {self.config.get('format_version')}. Upgrade ventilator.")
        self.data = DataRecord(**self.config["data"])
        self.is_blend = "members" in self.config

    @cached_property
    def settings(self) -> Settings:
        if self.is_blend:
            raise UserError(f"Run {self.name} is a blend. Train its members, then blend them again.")
        return load_settings(self.config["settings"])

    @property
    def window(self) -> int:
        return int(self.config["window"])

    @property
    def members(self) -> list[Member]:
        return [Member(Run(self.folder / "members" / m["name"]), m["weight"]) for m in self.config.get("members", [])]

    @property
    def jobs(self) -> list[Job]:
        settings = self.settings
        seeds = range(settings.seed, settings.seed + settings.seeds)
        return [
            Job(self.folder, fold, seed, digest_parts(repr((self.identity, fold, seed))))
            for fold in range(1 if settings.all_data else settings.folds)
            for seed in seeds
        ]

    @property
    def identity(self) -> str:
        """The same for every copy of this run, whatever has been trained."""
        parts = [self.config.get(key) for key in ("settings", "folds_digest", "sources")]
        return digest_parts(json.dumps([*parts, self.data.train_digest, self.data.test_digest], sort_keys=True))

    @property
    def has_started(self) -> bool:
        return self.is_blend or any(job.folder.exists() for job in self.jobs)

    @property
    def has_cv(self) -> bool:
        return all(member.run.has_cv for member in self.members) if self.is_blend else not self.settings.all_data

    def describe_settings(self) -> str:
        """The preset and what differs from it."""
        if self.is_blend:
            return " + ".join(member.run.name for member in self.members)
        preset = resolve_settings(self.config["preset"], {"backbone": self.settings.backbone})
        changed = [
            f"{name}={','.join(value) if isinstance(value, tuple) else value}"
            for name, value in asdict(self.settings).items()
            if name != "threads" and value != getattr(preset, name)
        ]
        return " ".join([self.config["preset"], *changed])

    def read_folds(self, data: Dataset) -> np.ndarray:
        """Each training breath's fold, from the run's own copy."""
        if self.is_blend:
            return self.members[0].run.read_folds(data)
        folds = read_folds(self.folder / "folds.csv", data.train.breath_id)
        if digest_parts(folds) != self.config["folds_digest"]:
            raise UserError(f"{self.folder / 'folds.csv'} was changed. For other folds, start a run with --fold-file.")
        return folds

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

    def require_same_features(self) -> None:
        then, now = self.config["feature_probe"], probe_features(self.settings.features)
        if len(then) != len(now) or not np.allclose(then, now, rtol=1e-3, atol=1e-4):
            raise UserError(
                f"The features' code has changed since run {self.name} began. Undo that, or start a new run."
            )

    def require_receipts(self) -> dict[str, dict[str, Any]]:
        """Every job's receipt; for a blend, those of its members' jobs."""
        if self.is_blend:
            return {f"{m.run.name}/{job}": r for m in self.members for job, r in m.run.require_receipts().items()}
        receipts = {job.label: job.read_receipt() for job in self.jobs}
        if missing := [label for label, receipt in receipts.items() if not receipt]:
            raise UserError(f"Run {self.name} has not finished {', '.join(missing)}. Run `train --name {self.name}`.")
        return {label: receipt for label, receipt in receipts.items() if receipt}

    def compute_stamp(self) -> str:
        """Changes whenever any of the run's weights or predictions do."""
        files = [(label, receipt["files"]) for label, receipt in self.require_receipts().items()]
        return digest_parts(repr((files, [member.weight for member in self.members])))

    def has_stamp(self, stamp: str) -> bool:
        try:
            return self.compute_stamp() == stamp
        except UserError:  # it is being retrained
            return False

    def read_metrics(self) -> dict[str, Any]:
        """Empty before the first ensemble. They may be stale."""
        return read_json(self.metrics_path) if self.metrics_path.exists() else {}

    def explain_staleness(self) -> str | None:
        """Why the ensemble cannot be trusted, if it cannot."""
        metrics, again = self.read_metrics(), f"Run `ensemble --name {self.name}`."
        if metrics.get("stamp") != self.compute_stamp():
            return f"Run {self.name} has {'changed since its last' if metrics else 'no'} ensemble. {again}"
        for name, digest in metrics["files"].items():
            if not (self.folder / name).exists() or digest_file(self.folder / name) != digest:
                return f"{self.folder / name} is not what the ensemble wrote. {again}"
        for member, _ in self.members:
            original = Run(folder) if is_run(folder := self.folder.parent / member.name) else None
            if original and original.identity == member.identity and not original.has_stamp(member.compute_stamp()):
                return f"Run {member.name} has changed since blend {self.name} was made. Blend them again."
        return None

    def require_current(self) -> dict[str, Any]:
        if reason := self.explain_staleness():
            raise UserError(reason)
        return self.read_metrics()


def is_run(folder: Path) -> bool:
    return (folder / "config.json").is_file()


def list_runs(outputs: Path) -> list[Path]:
    return sorted(folder for folder in outputs.glob("[!.]*") if is_run(folder))


def write_config(folder: Path, config: dict[str, Any]) -> Run:
    versions = {package: version(package) for package in ("ventilator", "torch", "numpy", "numba")}
    write_json(folder / "config.json", {"format_version": FORMAT_VERSION, **config, "versions": versions})
    return Run(folder)
