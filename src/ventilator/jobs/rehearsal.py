"""Trying a run before it starts: whether it can work, which options it ignores, and how long it will take."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ventilator.errors import OutOfTime
from ventilator.models.witness import make_witness_inputs
from ventilator.pipeline.recipe import train_models
from ventilator.pipeline.split import Fold
from ventilator.registry import find_backbone
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import Job, Run
from ventilator.runs.spelling import list_options
from ventilator.runs.status import require_receipts
from ventilator.runs.teachers import find_lessons
from ventilator.runs.weights import build_model, load_model
from ventilator.settings import Settings
from ventilator.training.devices import prepare_cpu
from ventilator.training.examples import Batch, Examples
from ventilator.training.loop import HISTORY_POINTS, Watch, run_steps
from ventilator.training.loss import compute_loss

FEW_BREATHS = 16
TRIAL_SECONDS = 3.0
PREDICTION_PASSES = 1.2  # per breath, in training passes: a few forward passes, each a third of one
LUNG_PARAMETERS = 50_000  # a step's time goes roughly with a model's size
BACKBONE_SETTINGS = ("width", "layers", "wavelet", "wavelet_levels", "attention")


def rehearse(run: Run, data: Dataset, jobs: Sequence[Job], force: bool) -> None:
    """Raises whatever would stop these jobs at their first step."""
    for model in run.settings.count_steps().keys() & {"network", "filler"}:
        untrained = [job for job in jobs if force or not job.read_training(model)]
        for job in untrained:
            for lesson in find_lessons(job, "warm_start", model)[:1]:
                load_model(lesson, model)
            for lesson in find_lessons(job, "pseudo_labels", model)[:1] if model == "network" else ():
                require_receipts(lesson.run)
        if untrained:
            _try_one_pass(run, model)
    if force:  # there is work to lose, so it is worth seconds more
        _try_the_recipes(run, data)


def _try_the_recipes(run: Run, data: Dataset) -> None:
    """One step of each, on a few breaths."""
    settings = replace(run.settings, steps=1, batch_size=4)
    few = np.flatnonzero(data.train.scored_lengths)[:FEW_BREATHS]
    train_models(Fold(data, settings, run.window, 0, 0, few, few, "cpu"), lambda model, recipe: recipe(Watch()))


def _try_one_pass(run: Run, model: str) -> None:
    network = build_model(run, model)
    inputs = make_witness_inputs(network, run.settings.features, run.window)
    real = inputs[1]
    batch = Batch(inputs, torch.full(real.shape, 10.0), real)
    compute_loss(network.head_rule, network(*inputs), batch, run.settings)[0].backward()


def list_ignored_settings(run: Run) -> list[str]:
    """Those that were changed, though the backbone never reads them."""
    unread = {name for name in BACKBONE_SETTINGS if name in list_options(run)}

    class Spy:
        def __getattr__(self, name: str) -> Any:
            unread.discard(name)
            return getattr(run.settings, name)

    if unread:
        with suppress(TypeError):  # a backbone that needs the settings themselves may read anything
            find_backbone(run.settings.backbone).load()(len(run.config["feature_probe"]), Spy())
            return sorted(unread)
    return []


def estimate_job_seconds(run: Run, device: str) -> float:
    """From a few steps on random numbers."""
    settings = run.settings
    count = min(settings.batch_size, run.data.train_breaths)
    predicted = run.data.test_breaths + run.data.train_breaths / settings.folds
    lung_step = min(1, LUNG_PARAMETERS / sum(part.numel() for part in build_model(run, "network").parameters()))
    steps = sum(steps * (lung_step if "lung" in model else 1) for model, steps in settings.count_steps().items())
    steps += PREDICTION_PASSES * predicted / count
    try:
        return steps * _time_step(run, settings, count, device)
    finally:
        torch.cuda.empty_cache()  # the workers need that memory


def _time_step(run: Run, settings: Settings, count: int, device: str) -> float:
    prepare_cpu(settings.threads)
    features = torch.randn(count, run.window, len(run.config["feature_probe"]), device=device)
    examples = Examples(features, features[..., 0] < 9, features[..., 0], torch.arange(count, device=device))
    network = build_model(run, "network").to(device)
    run_steps(network, examples, settings, 1, seed=0)  # the first step also loads kernels
    moments = [time.perf_counter()]
    watch = Watch(report=lambda *_: moments.append(time.perf_counter()), deadline=time.time() + TRIAL_SECONDS)
    with suppress(OutOfTime):
        run_steps(network, examples, settings, HISTORY_POINTS, 0, watch)  # so few that each step is reported
    return float(np.median(np.diff(moments)))  # early steps are slow while memory is first touched
