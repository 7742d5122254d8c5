"""Starting a run, and making sure that one is only ever continued as it began."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from ventilator.data.breaths import choose_window
from ventilator.data.features import probe_features
from ventilator.data.folds import ensure_fold_file, read_folds, write_folds
from ventilator.errors import UserError
from ventilator.files import digest_parts, lock_folder
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import Run, is_run, write_config
from ventilator.runs.workspace import Workspace
from ventilator.settings import Settings, choose_preset, resolve_settings, to_option

MOST_THREADS = 8  # a model gains little from more
ARCHITECTURE = (
    "backbone",
    "width",
    "layers",
    "features",
    "scaling",
    "wavelet",
    "wavelet_levels",
    "attention",
    "target_pull",
)


@dataclass(frozen=True)
class Request:
    """What the user asked for, and no more."""

    preset: str | None
    overrides: Mapping[str, Any]
    fold_file: Path | None


@dataclass(frozen=True)
class Plan:
    request: Request
    preset: str
    settings: Settings
    window: int
    fold_path: Path
    folds: np.ndarray


def choose_settings(workspace: Workspace, data: Dataset, request: Request, has_gpu: bool) -> tuple[str, Settings]:
    """The preset's name, and its settings under the user's."""
    preset, budget = (request.preset, 1.0) if request.preset else choose_preset(len(data.train), has_gpu)
    if not request.preset and data.folder == workspace.demo_input:
        preset, budget = "demo", 1.0
    return preset, resolve_settings(preset, request.overrides, budget)


def plan_run(workspace: Workspace, data: Dataset, request: Request, has_gpu: bool) -> Plan:
    train, train_path = data.train, data.train_file.path
    preset, settings = choose_settings(workspace, data, request, has_gpu)
    fold_path = request.fold_file or ensure_fold_file(
        workspace.folds, train_path, train.breath_id, settings.folds, settings.fold_seed
    )
    folds = read_folds(fold_path, train.breath_id)
    fold_count = int(folds.max()) + 1
    if request.overrides.get("folds", fold_count) != fold_count:
        raise UserError(f"{fold_path} has {fold_count} folds, but --folds is {settings.folds}.")
    if len(np.unique(folds[train.scored_lengths > 0])) < fold_count:
        raise UserError(f"{train_path}, column u_out: some fold has no row with u_out = 0, so nothing to score.")
    models = settings.seeds * (1 if settings.all_data else fold_count)
    threads = settings.threads or min(max(1, joblib.cpu_count() // models), MOST_THREADS)
    settings, window = replace(settings, folds=fold_count, threads=threads), choose_window(train, settings.all_steps)
    if settings.backbone == "deepmc" or request.overrides.keys() & {"wavelet", "wavelet_levels"}:
        from ventilator.models.wavelets import check_wavelet  # imports torch

        check_wavelet(settings.wavelet, settings.wavelet_levels, window)
    return Plan(request, preset, settings, window, fold_path, folds)


def read_plan(run: Run, data: Dataset) -> Plan:
    request = _read_request(run)
    return Plan(request, run.config["preset"], run.settings, run.window, run.folder / "folds.csv", run.read_folds(data))


def _read_request(run: Run) -> Request:
    saved = run.config["request"]
    return Request(saved["preset"], saved["overrides"], saved["fold_file"] and Path(saved["fold_file"]))


def _name_run(plan: Plan, data: Dataset) -> str:
    """Simulated runs never share one with real runs."""
    overrides, settings = plan.request.overrides, plan.settings
    parts = {
        "simulated": data.record.simulated,
        plan.preset: plan.preset != "demo" or not data.record.simulated,
        settings.backbone: settings.backbone != resolve_settings(plan.preset, {}).backbone,
        "network": overrides.get("recover") is False and plan.preset != "baseline",
        "final": settings.all_data,
    }
    return "-".join(part for part, applies in parts.items() if applies)


def open_unnamed_run(workspace: Workspace, data: Dataset, request: Request, has_gpu: bool) -> Run:
    """Whoever names no run asks for the whole plan, not for whatever an earlier run of that name was given."""
    plan = plan_run(workspace, data, request, has_gpu)
    name = _name_run(plan, data)
    if is_run(workspace.locate_run(name)):
        wanted = {key: value for key, value in asdict(plan.settings).items() if key != "threads"}
        _require_unchanged(workspace.open_run(name), data, Request(plan.preset, wanted, plan.fold_path))
    return prepare_run(workspace, name, data, request, has_gpu, start=True)


def prepare_run(workspace: Workspace, name: str, data: Dataset, request: Request, has_gpu: bool, start: bool) -> Run:
    """Until training starts, later requests add to earlier ones. From then on they must agree with the run."""
    folder = workspace.locate_run(name)
    with lock_folder(folder):
        run = Run(folder) if is_run(folder) else None
        if run and run.has_started:
            _require_unchanged(run, data, request)
            return run
        if any(folder.glob("fold*/seed*")):
            raise UserError(f"{folder} holds trained folds but no config.json. Restore it, or choose another --name.")
        if run:
            earlier = _read_request(run)
            overrides = {**earlier.overrides, **request.overrides}
            request = Request(request.preset or earlier.preset, overrides, request.fold_file or earlier.fold_file)
        run = _write_run(workspace, folder, data, plan_run(workspace, data, request, has_gpu))
        if start:
            run.jobs[0].folder.mkdir(parents=True)
        return run


def _write_run(workspace: Workspace, folder: Path, data: Dataset, plan: Plan) -> Run:
    data.record.require_seen(data.test, str(data.test_file.path))
    data.require_sample_ids()
    config = {
        "preset": plan.preset,
        "settings": asdict(plan.settings),
        "request": asdict(plan.request) | {"fold_file": plan.request.fold_file and str(plan.fold_path.resolve())},
        "window": plan.window,
        "data": asdict(data.record),
        "folds_digest": digest_parts(plan.folds),
        "feature_probe": probe_features(plan.settings.features),
        "sources": {
            use: _require_safe_source(workspace.open_run(name), use, data, plan).compute_stamp()
            for use in ("warm_start", "pseudo_labels")
            if (name := getattr(plan.settings, use))
        },
    }
    write_folds(folder / "folds.csv", data.train.breath_id, plan.folds)
    return write_config(folder, config)


def _require_safe_source(source: Run, use: str, data: Dataset, plan: Plan) -> Run:
    """Fold K may only learn from models that never saw fold K's labels."""
    option = f"{to_option(use)} {source.name}"
    if source.is_blend:
        raise UserError(f"{option}: name a trained run, not a blend.")
    if use == "pseudo_labels":
        source.require_same_data(data.record)
    else:
        source.require_same_features()
        differing = [name for name in ARCHITECTURE if getattr(source.settings, name) != getattr(plan.settings, name)]
        if bool(source.settings.extra_targets) != bool(plan.settings.extra_targets):
            differing.append("extra_targets")
        if differing:
            raise UserError(f"{option}: its network differs in {', '.join(map(to_option, differing))}.")
    same_data = source.data.train_digest == data.record.train_digest
    same_split = same_data and source.has_cv and source.config["folds_digest"] == digest_parts(plan.folds)
    is_pretraining = not same_data and source.data.simulated and not data.record.simulated
    if not (plan.settings.all_data or same_split or is_pretraining):
        raise UserError(f"{option} would leak: it was not trained on the same data with the same folds held out.")
    return source


def _require_unchanged(run: Run, data: Dataset, request: Request) -> None:
    changes = [
        f"{to_option(name)} {getattr(run.settings, name)}, not {value}"
        for name, value in request.overrides.items()
        if value != getattr(run.settings, name) and (name, value) != ("threads", 0)
    ]
    if request.preset not in (None, run.config.get("preset")):
        changes.append(f"--preset {run.config.get('preset')}, not {request.preset}")
    run.require_same_data(data.record)
    run.require_same_features()
    folds = run.read_folds(data)
    if request.fold_file and not np.array_equal(folds, read_folds(request.fold_file, data.train.breath_id)):
        changes.append(f"other folds than {request.fold_file}")
    if changes:
        raise UserError(
            f"Run {run.name} began with {'; '.join(changes)}. Start a new run with another --name, "
            "or give this one's --name and no settings to carry on."
        )
