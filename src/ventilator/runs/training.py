"""Which of a run's jobs are left to do, and how long they should take."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import numpy as np
import torch

from ventilator.errors import OutOfTime, describe_unknown
from ventilator.files import lock_folder, read_json, write_json
from ventilator.runs.folder import Job, Run
from ventilator.runs.inference import build_network
from ventilator.runs.job import LOCK_PATIENCE
from ventilator.runs.workspace import clear_folder
from ventilator.training.devices import prepare_cpu
from ventilator.training.examples import Examples
from ventilator.training.loop import HISTORY_POINTS, Watch, train_network

RETRAINING = "retraining.json"  # the jobs of a forced command that has yet to succeed
TRIAL_SECONDS = 3.0
PREDICTION_PASSES = 1.2  # per breath, in training passes: a few forward passes, each a third of one


def select_jobs(run: Run, folds: Sequence[int], force: bool) -> list[Job]:
    """The unfinished jobs of these folds (of all, if none is named). `force` first discards their results."""
    known = sorted({job.fold for job in run.jobs})
    for fold in folds:
        if fold not in known:
            raise describe_unknown("fold", fold, known)
    jobs = [job for job in run.jobs if not folds or job.fold in folds]
    if force:
        _discard_once(run, jobs)
    return [job for job in jobs if not job.read_receipt()]


def _discard_once(run: Run, jobs: Sequence[Job]) -> None:
    """Repeating a forced command that was interrupted carries on; it does not discard again."""
    marker, labels = run.folder / RETRAINING, [job.label for job in jobs]
    with lock_folder(run.folder), ExitStack() as locks:
        if marker.exists() and read_json(marker) == labels:
            return
        for job in jobs:
            locks.enter_context(lock_folder(job.folder, LOCK_PATIENCE))
        marker.unlink(missing_ok=True)
        for job in jobs:
            clear_folder(job.folder)
        write_json(marker, labels)


def end_retraining(run: Run) -> None:
    with lock_folder(run.folder):
        forced = read_json(marker) if (marker := run.folder / RETRAINING).exists() else []
        if all(job.read_receipt() for job in run.jobs if job.label in forced):
            marker.unlink(missing_ok=True)


def estimate_job_seconds(run: Run, device: str) -> float:
    """From a few steps on random numbers."""
    try:
        return _time_job(run, device)
    finally:
        torch.cuda.empty_cache()  # the workers need that memory


def _time_job(run: Run, device: str) -> float:
    settings = run.settings
    prepare_cpu(settings.threads)
    count = min(settings.batch_size, run.data.train_breaths)
    features = torch.randn(count, run.window, len(run.config["feature_probe"]), device=device)
    examples = Examples(features, features[..., 0] < 9, features[..., 0], torch.arange(count, device=device))
    network = build_network(run, fills_gaps=False).to(device)
    train_network(network, examples, settings, 1, seed=0)  # the first step also loads kernels
    moments = [time.perf_counter()]
    watch = Watch(report=lambda step: moments.append(time.perf_counter()), deadline=time.time() + TRIAL_SECONDS)
    with suppress(OutOfTime):
        train_network(network, examples, settings, HISTORY_POINTS, 0, watch)  # so few that each step is reported
    predicted = run.data.test_breaths + run.data.train_breaths / settings.folds
    steps = settings.steps + settings.count_filler_steps() + PREDICTION_PASSES * predicted / count
    return float(np.median(np.diff(moments))) * steps  # early steps are slow while memory is first touched
