"""Steps that several stages begin or end with."""

from dataclasses import asdict
from pathlib import Path

import joblib

from ventilator.data.breaths import Breaths, describe_odd_lengths
from ventilator.data.tables import find_table
from ventilator.errors import UserError
from ventilator.files import lock_folder
from ventilator.rig.simulated import write_simulated
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import Run, is_run
from ventilator.runs.setup import Plan, Request, plan_run, prepare_run, read_plan
from ventilator.runs.workspace import DEFAULT_INPUT, Workspace
from ventilator.settings import LARGE_SIZE, Settings
from ventilator.stages.console import Progress, say
from ventilator.stages.options import Setup, Train

DEMO_BREATHS = (1500, 500)
SIMULATED = (
    "These breaths are SIMULATED: their scores say nothing about the competition. For the real data, accept the "
    "rules at kaggle.com/c/ventilator-pressure-prediction, then run `./run.sh download` (or `ventilator download`)."
)


def make_request(options: Setup) -> Request:
    overrides = {name: value for name, value in asdict(options.settings).items() if value is not None}
    return Request(options.preset, overrides, options.fold_file)


def open_data(options: Setup) -> Dataset:
    """The named run's data, else the given folder's, else `input`'s, else simulated breaths."""
    workspace = Workspace(options.root)
    if options.name is not None and is_run(workspace.locate_run(options.name)) and options.input is None:
        data = workspace.open_data_of(workspace.open_run(options.name), None)
    elif options.input or any(DEFAULT_INPUT.glob("[!.]*")):
        data = Dataset(options.input or DEFAULT_INPUT, workspace.cache)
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


def expects_gpu(options: Setup, data: Dataset) -> bool:
    """Only the default preset for large data asks, and asking means importing torch."""
    if options.preset or len(data.train) < LARGE_SIZE:
        return False
    if isinstance(options, Train) and options.executor == "slurm":  # only --device cuda asks Slurm for a GPU
        return options.device.startswith("cuda")
    from ventilator.training.devices import choose_device

    return (options.device if options.device != "auto" else choose_device("auto")).startswith("cuda")


def make_plan(options: Setup, data: Dataset) -> Plan:
    """With a --name, the choices are saved for that run's later stages."""
    workspace, request, has_gpu = Workspace(options.root), make_request(options), expects_gpu(options, data)
    if options.name is None:
        return plan_run(workspace, data, request, has_gpu)
    return read_plan(prepare_run(workspace, options.name, data, request, has_gpu, start=False), data)


def cache_features(data: Dataset, window: int, settings: Settings) -> tuple[int, ...]:
    with Progress("Features", len(data)) as progress:
        return data.load_features(window, settings.features, joblib.cpu_count(), progress.advance).shape


def require_separate(out: Path, source: Path) -> None:
    if out.is_dir():
        raise UserError(f"--out {out} is a folder. Name a file.")
    if out.exists() and out.samefile(source):
        raise UserError(f"--out {out} is the input file. Choose another.")


def say_results(run: Run) -> None:
    cv = run.read_metrics()["cv"]
    kind = " (simulated)" if run.data.simulated else ""
    if not cv:
        say("No CV: the models were trained on all the data.")
    elif cv["recovered_share"]:
        say(f"Out-of-fold MAE{kind}: {cv['network_mae']:.4f} network alone, {cv['mae']:.4f} with recovery")
        say(
            f"Recovered: {cv['recovered_share']:.1%} of scored rows ({cv['recovered_without_model_share']:.1%} "
            f"without a model), {cv['wrong_share']:.3%} of them wrong"
        )
    else:
        say(f"Out-of-fold MAE{kind}: {cv['mae']:.4f}, network alone")
    say(f"Submission: {run.submission_path}\nMetrics:    {run.metrics_path}")
