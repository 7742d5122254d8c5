"""`ventilator train`."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import joblib

from ventilator.errors import UserError
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import FILLER, Run
from ventilator.runs.job import Task
from ventilator.runs.setup import open_unnamed_run, prepare_run
from ventilator.runs.training import end_retraining, estimate_job_seconds, select_jobs
from ventilator.runs.workspace import Workspace
from ventilator.stages.console import Progress, format_duration, say
from ventilator.stages.options import Train
from ventilator.stages.shared import cache_features, expects_gpu, make_request, open_data
from ventilator.training.devices import choose_device, list_devices
from ventilator.training.executors import Outcome, run_locally

LONG_RUN = 100_000  # breaths through a network; shorter runs are over before an estimate would help


def main(options: Train) -> None:
    run, _, finished = train(options)
    if finished:
        end_retraining(run)
        say(f"Trained. Next: ensemble --name {run.name}")


def train(options: Train, needs_real_data: bool = False) -> tuple[Run, Dataset, bool]:
    """The last value says whether the chosen folds are finished, which they may not be under --max-hours."""
    if (options.workers is not None and options.workers < 1) or not (
        options.max_hours is None or options.max_hours > 0
    ):
        raise UserError("--workers and --max-hours must be more than 0.")
    if options.slurm if options.executor == "local" else options.workers:
        raise UserError("--slurm goes with --executor slurm, and --workers without it.")
    deadline = time.time() + 3600 * (options.max_hours or math.inf)
    # A cluster's login node need not have the device that its jobs will use.
    device = options.device if options.executor == "slurm" else choose_device(options.device)
    run, data = _open_run(options)
    if needs_real_data and run.data.simulated:
        raise UserError("Nothing made from simulated data is sent to Kaggle. Add --download, or drop --submit.")
    settings = run.settings
    jobs = select_jobs(run, [fold for group in options.fold for fold in group], options.force)
    say(
        f"Run {run.name}: preset {run.config['preset']}, {settings.backbone}, {settings.steps:,} steps a model, "
        f"device {device}, {len(jobs)} of {len(run.jobs)} jobs to do"
    )
    if not jobs:
        return run, data, True

    cache_features(data, run.window, settings)
    if settings.recover:
        with Progress("Recovering", len(data)) as progress:
            data.load_recovery(joblib.cpu_count(), progress.advance)
    workspace = Workspace(options.root.resolve())
    tasks = [
        Task(replace(job, run_folder=run.folder.resolve()), data.folder.resolve(), workspace.cache, deadline)
        for job in jobs
    ]
    outcomes = _execute(tasks, run, device, options)
    if failures := [
        f"{job.label}: {outcome.failure}" for job, outcome in zip(jobs, outcomes, strict=True) if outcome.failure
    ]:
        raise UserError(f"{len(failures)} of {len(jobs)} jobs failed; the others are kept.\n" + "\n".join(failures))
    if any(outcome.paused for outcome in outcomes):
        say(f"Stopped at --max-hours with all progress saved in {run.folder}. The same command carries on.")
        return run, data, False
    if settings.recover and not (jobs[0].folder / FILLER).exists():
        say("Note: these data do not follow the rig's controller and pressure grid, so nothing is recovered.")
    return run, data, True


def _open_run(options: Train) -> tuple[Run, Dataset]:
    workspace, request = Workspace(options.root), make_request(options)
    if options.resume_from:
        name = options.name or options.resume_from.resolve().name
        workspace.adopt_run(options.resume_from, name)
        options = replace(options, name=name)
    data = open_data(options)
    has_gpu = expects_gpu(options, data)
    if options.name is None:
        return open_unnamed_run(workspace, data, request, has_gpu), data
    return prepare_run(workspace, options.name, data, request, has_gpu, start=True), data


def _execute(tasks: Sequence[Task], run: Run, device: str, options: Train) -> list[Outcome]:
    settings = run.settings
    steps = settings.steps + settings.count_filler_steps()
    done = sum(task.read_progress() for task in tasks)
    devices = list_devices(device) if options.executor == "local" else []
    workers = options.workers or (max(1, joblib.cpu_count() // settings.threads) if device == "cpu" else len(devices))
    if devices and steps * settings.batch_size * len(tasks) >= LONG_RUN:
        rounds = max(1, len(tasks) / workers) * (1 - done / (steps * len(tasks)))
        say(f"Estimated time: {format_duration(estimate_job_seconds(run, devices[0]) * rounds)}")

    with Progress("Training", steps * len(tasks), done) as progress:

        def tick() -> None:
            progress.advance(max(0, sum(task.read_progress() for task in tasks) - progress.done))

        if options.executor == "slurm":
            from ventilator.training.slurm import parse_parameters, run_on_slurm

            parameters = parse_parameters(options.slurm)
            return run_on_slurm(tasks, device, settings.threads, parameters, run.folder.resolve() / ".slurm", tick)
        slots = [devices[slot % len(devices)] for slot in range(workers)]
        return run_locally(tasks, slots, device == "cpu" and not options.workers, tick)
