"""From what the user asks for to a run: a new one, an old one as it began, or an old one grown."""

import json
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
from ventilator.files import digest_parts
from ventilator.plugins import Plugin
from ventilator.runs.code import name_parts, require_plugins
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import FOLDS, SWEEP, Run, is_run
from ventilator.runs.provenance import save_config, start_config
from ventilator.runs.teachers import USES, describe_teachers
from ventilator.runs.workspace import Workspace
from ventilator.settings import GAP_SETTINGS, SHORT_OF_DATA, Settings, choose_preset, resolve_settings, to_option

MOST_THREADS = 8  # a model gains little from more


@dataclass(frozen=True)
class Request:
    """What the user asked for, and no more."""

    preset: str | None
    overrides: Mapping[str, Any]
    fold_file: Path | None
    plugins: tuple[Plugin, ...] = ()
    has_gpu: bool = False
    budget: Mapping[str, Any] | None = None  # its hours, and the names of the overrides that it chose


@dataclass(frozen=True)
class Plan:
    preset: str
    settings: Settings
    window: int
    fold_path: Path
    folds: np.ndarray


def choose_settings(workspace: Workspace, data: Dataset, request: Request) -> tuple[str, Settings]:
    """The preset's name, and its settings under the user's."""
    if request.preset:
        return request.preset, resolve_settings(request.preset, request.overrides)
    if data.folder == workspace.demo_input:
        return "demo", resolve_settings("demo", request.overrides)
    preset, budget = choose_preset(len(data.train), request.has_gpu)
    return preset, resolve_settings(preset, request.overrides, budget)


def plan_run(workspace: Workspace, data: Dataset, request: Request) -> Plan:
    preset, settings = choose_settings(workspace, data, request)
    name_parts(settings)  # refuses unknown names
    fold_path, folds = choose_folds(workspace, data, request.fold_file, settings)
    fold_count = int(folds.max()) + 1
    if request.overrides.get("folds", fold_count) != fold_count:
        raise UserError(f"{fold_path} has {fold_count} folds, but --folds is {settings.folds}.")
    settings = replace(settings, folds=fold_count)
    settings = replace(settings, threads=settings.threads or choose_threads(settings))
    if not ("lung_share" in request.overrides or request.budget or is_short_of_data(settings, len(data.train))):
        settings = replace(settings, lung_share=0)
    window = choose_window(data.train, settings.all_steps)
    if settings.backbone == "deepmc":
        from ventilator.models.wavelets import check_wavelet  # imports torch

        check_wavelet(settings.wavelet, settings.wavelet_levels, window)
    return Plan(preset, settings, window, fold_path, folds)


def choose_threads(settings: Settings) -> int:
    """Threads move the last bits, so they must not depend on the seeds, which a run may gain later."""
    side_by_side = 1 if settings.all_data else settings.folds
    return min(max(1, joblib.cpu_count() // side_by_side), MOST_THREADS)


def is_short_of_data(settings: Settings, breath_count: int) -> bool:
    return settings.steps * settings.batch_size >= SHORT_OF_DATA * breath_count


def choose_folds(workspace: Workspace, data: Dataset, own: Path | None, settings: Settings) -> tuple[Path, np.ndarray]:
    train, train_path = data.train, data.train_file.path
    path = own or ensure_fold_file(workspace.folds, train_path, train.breath_id, settings.folds, settings.fold_seed)
    folds = read_folds(path, train.breath_id)
    if len(np.unique(folds[train.scored_lengths > 0])) <= folds.max():
        raise UserError(f"{train_path}, column u_out: some fold has no row with u_out = 0, so nothing to score.")
    return path, folds


def name_run(plan: Plan, data: Dataset, recipe: str | None) -> str:
    """Simulated runs never share a name with real runs."""
    if recipe:
        return f"simulated-{recipe}" if data.record.simulated else recipe
    usual = resolve_settings(plan.preset, {})
    parts = {
        "simulated": data.record.simulated,
        plan.preset: plan.preset != "demo" or not data.record.simulated,
        plan.settings.backbone: plan.settings.backbone != usual.backbone,
        "network": usual.recover and not plan.settings.recover,
        "final": plan.settings.all_data,
    }
    return "-".join(part for part, applies in parts.items() if applies)


def spell_out(request: Request, plan: Plan) -> Request:
    """Whoever names no run asks for the whole plan, not for whatever an earlier run of that name was given."""
    wanted = asdict(plan.settings) | {"threads": request.overrides.get("threads", 0)}
    return replace(request, preset=plan.preset, overrides=wanted, fold_file=plan.fold_path)


@dataclass(frozen=True)
class Draft:
    """A run as the request would leave it. Nothing is written until it is saved."""

    run: Run
    data: Dataset
    folds: np.ndarray

    def save(self) -> Run:
        if is_run(self.run.folder) and json.dumps(Run(self.run.folder).config) == json.dumps(self.run.config):
            return self.run
        write_folds(self.run.folder / FOLDS, self.data.train.breath_id, self.folds)
        save_config(self.run)
        return self.run


def draft_run(workspace: Workspace, folder: Path, data: Dataset, request: Request) -> Draft:
    """Until training starts, later requests add to earlier ones. From then on they must agree with the run."""
    run = Run(folder) if is_run(folder) else None
    if run and run.has_started:
        return _continue_run(run, data, request)
    if any(folder.glob("fold*/seed*")):
        raise UserError(f"{folder} holds trained folds but no config.json. Restore it, or choose another --name.")
    if (folder / SWEEP).exists():
        raise UserError(f"{folder} holds a sweep. Choose another --name.")
    if run:
        earlier = run.config["request"]
        if not request.plugins:
            require_plugins(run)
        request = replace(
            request,
            preset=request.preset or earlier["preset"],
            overrides={**earlier["overrides"], **request.overrides},
            fold_file=request.fold_file or (earlier["fold_file"] and Path(earlier["fold_file"])),
        )
    plan = plan_run(workspace, data, request)
    data.record.require_seen(data.test, str(data.test_file.path))
    data.require_sample_ids()
    for use in USES:
        workspace.locate_run(getattr(plan.settings, use) or "none")  # refuses a path
    fold_file = request.fold_file and str(request.fold_file.resolve())
    config = start_config(
        preset=plan.preset,
        settings=asdict(plan.settings),
        request={"preset": request.preset, "overrides": dict(request.overrides), "fold_file": fold_file},
        window=plan.window,
        data=asdict(data.record),
        folds_digest=digest_parts(plan.folds),
    )
    if request.budget:
        config["budget"] = dict(request.budget)
    return Draft(record_surroundings(Run(folder, config), request.plugins), data, plan.folds)


def record_surroundings(run: Run, plugins: tuple[Plugin, ...]) -> Run:
    """For a run that keeps no trained work: take the features, plugins and teachers as they now are."""
    config = run.config | describe_teachers(run)
    config["feature_probe"] = probe_features(run.settings.features)
    config["parts"] = name_parts(run.settings)
    config["plugins"] = [str(plugin.path) for plugin in plugins]
    config["code"] = {}
    return Run(run.folder, config)


def _continue_run(run: Run, data: Dataset, request: Request) -> Draft:
    wanted = {name: value for name, value in request.overrides.items() if value != getattr(run.settings, name)}
    if wanted.get("threads") == 0:
        del wanted["threads"]
    growth = _find_growth(run, wanted)
    changes = [
        f"{to_option(name)} {getattr(run.settings, name)}, not {wanted[name]}" for name in wanted.keys() - growth
    ]
    if request.preset not in (None, run.config["preset"]):
        changes.append(f"--preset {run.config['preset']}, not {request.preset}")
    run.require_same_data(data.record)
    folds = run.read_folds(data)
    if request.fold_file and not np.array_equal(folds, read_folds(request.fold_file, data.train.breath_id)):
        changes.append(f"other folds than {request.fold_file}")
    if changes:
        raise UserError(
            f"Run {run.name} began with {'; '.join(sorted(changes))}. Start a new run with another --name, "
            "or give this one's --name and no settings to carry on."
        )
    if growth:
        began_with = {name: run.config["settings"].get(name) for name in growth} | run.config.get("began_with", {})
        replace(run.settings, **growth)  # refuses values past their limits
        run = Run(run.folder, run.config | {"settings": run.config["settings"] | growth, "began_with": began_with})
    return Draft(run, data, folds)


def _find_growth(run: Run, wanted: Mapping[str, Any]) -> dict[str, Any]:
    """The wanted changes that only add steps, more seeds or recovery, or that take back unfinished ones."""
    settings, began_with = run.settings, run.config.get("began_with", {})
    growth = {}
    if "seeds" in wanted:
        dropped = [job for job in run.jobs if job.seed >= settings.seed + wanted["seeds"]]
        if wanted["seeds"] >= began_with.get("seeds", settings.seeds) and not any(
            job.read_receipt() for job in dropped
        ):
            growth["seeds"] = wanted["seeds"]
    if wanted.get("recover"):
        has_begun = any(job.locate_weights("filler").exists() for job in run.jobs)  # before it was taken back
        growth |= {
            name: wanted[name] for name in GAP_SETTINGS if name in wanted and (name == "recover" or not has_begun)
        }
    elif "recover" in wanted and "recover" in began_with and not all(job.read_receipt() for job in run.jobs):
        growth["recover"] = False
    return growth
