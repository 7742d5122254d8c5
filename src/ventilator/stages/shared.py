"""Steps that several stages begin or end with."""

from dataclasses import asdict
from pathlib import Path

import joblib

from ventilator.data.breaths import Breaths, describe_odd_lengths
from ventilator.data.containers import find_table
from ventilator.data.features import edit_features
from ventilator.files import lock_folder
from ventilator.plugins import load_plugins
from ventilator.runs.code import require_plugins
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import FOLDS, is_run
from ventilator.runs.planning import Plan, Request, draft_run, plan_run
from ventilator.runs.workspace import DEFAULT_INPUT, Workspace
from ventilator.settings import LARGE_SIZE, Settings, resolve_settings
from ventilator.simulation.marked_files import write_simulated
from ventilator.stages.console import Progress, say
from ventilator.stages.options import Setup, Work

DEMO_BREATHS = (1500, 500)
SIMULATED = (
    "These breaths are SIMULATED: their scores say nothing about the competition. For the real data, accept the "
    "rules at kaggle.com/c/ventilator-pressure-prediction, then run `./run.sh download` (or `ventilator download`)."
)


def make_request(options: Setup, has_gpu: bool = False) -> Request:
    plugins = load_plugins(options.list_plugins())
    overrides = {name: value for name, value in asdict(options.settings).items() if value is not None}
    if options.add_features or options.drop_features:
        features = overrides.get("features") or _find_usual_features(options)
        overrides["features"] = edit_features(features, options.add_features, options.drop_features)
    return Request(options.preset, overrides, options.fold_file, plugins, has_gpu)


def _find_usual_features(options: Setup) -> tuple[str, ...]:
    workspace = Workspace(options.root)
    if options.preset is None and options.name and is_run(workspace.locate_run(options.name)):
        return workspace.open_run(options.name).settings.features
    return resolve_settings(options.preset or "quick", {}).features


def open_data(root: Path, name: str | None, folder: Path | None) -> Dataset:
    """The given folder's data, else the named run's, else `input`'s, else simulated breaths."""
    workspace = Workspace(root)
    if folder is None and name is not None and is_run(workspace.locate_run(name)):
        data = workspace.open_data_of(workspace.open_run(name), None)
    elif folder or any(DEFAULT_INPUT.glob("[!.]*")):
        data = Dataset(folder or DEFAULT_INPUT, workspace.cache)
    else:
        with lock_folder(workspace.cache):
            if not find_table(workspace.demo_input, "train"):
                write_simulated(workspace.demo_input, *DEMO_BREATHS, seed=0)
        data = Dataset(workspace.demo_input, workspace.cache)
    if data.record.simulated:
        say(SIMULATED)
    say(f"Data: {len(data.train):,} training and {len(data.test):,} test breaths in {data.folder}")
    for file in (data.train_file, data.test_file):
        say_odd_lengths(file.path, file.breaths)
    return data


def say_odd_lengths(path: Path, breaths: Breaths) -> None:
    if notice := describe_odd_lengths(breaths):
        say(f"Note: in {path}, {notice}.")
    if breaths.u_out.all():
        say(f"Note: no row of {path} has u_out = 0, so none is scored or predicted.")


def expects_gpu(options: Setup, data: Dataset) -> bool:
    """Only the default preset for large data asks, and asking means importing torch."""
    if options.preset or len(data.train) < LARGE_SIZE:
        return False
    if isinstance(options, Work) and options.executor == "slurm":  # only --device cuda asks Slurm for a GPU
        return options.device.startswith("cuda")
    from ventilator.training.devices import choose_device

    return (options.device if options.device != "auto" else choose_device("auto")).startswith("cuda")


def make_plan(options: Setup, data: Dataset) -> Plan:
    """With a --name, the choices are saved for that run's later stages."""
    workspace = Workspace(options.root)
    request = make_request(options, expects_gpu(options, data))
    if options.name is None:
        return plan_run(workspace, data, request)
    with lock_folder(folder := workspace.locate_run(options.name)):
        draft = draft_run(workspace, folder, data, request)
        require_plugins(run := draft.save())
    return Plan(run.config["preset"], run.settings, run.window, folder / FOLDS, draft.folds)


def cache_features(data: Dataset, window: int, settings: Settings) -> tuple[int, ...]:
    with Progress("Features", len(data)) as progress:
        return data.load_features(window, settings.features, joblib.cpu_count(), progress.advance).shape


def cache_recovery(data: Dataset, settings: Settings) -> None:
    """The network learns from the training breaths' settings, so those are needed even without --recover."""
    needed = {"train": settings.recover or settings.target_loss or settings.lung_share, "test": settings.recover}
    for which, breaths in (("train", data.train), ("test", data.test)):
        if needed[which]:
            with Progress(f"Decoding {which}", len(breaths)) as progress:
                data.load_recovery(which, joblib.cpu_count(), progress.advance)
