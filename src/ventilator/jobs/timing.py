"""How long a job will take: a guess from a few steps on random numbers, or a measurement of a short pilot job."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ventilator.errors import OutOfTime
from ventilator.jobs.saved_models import MOST_THREADS, assemble_predictor, count_threads, predict_for_job
from ventilator.jobs.worker import load_all_code
from ventilator.pipeline.made_up import count_made_up
from ventilator.pipeline.recipe import Recipe, train_models
from ventilator.pipeline.split import Fold
from ventilator.plugins import Plugin
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import Run
from ventilator.runs.weights import LUNGS, build_model
from ventilator.training.devices import prepare_cpu
from ventilator.training.examples import Examples
from ventilator.training.loop import HISTORY_POINTS, VALIDATION_BREATHS, History, Watch, run_steps

GUESS_SECONDS = 3.0
GPU_STEPS_A_POINT = 8  # the host waits for the card at each point
FORWARD_SHARE = 0.3  # of a training step's time
LUNG_PARAMETERS = 50_000  # a CPU step's time goes roughly with a model's size
FILLING_SECONDS = 1e-3  # a breath, on one core; like the next, for guesses only
MAKING_UP_SECONDS = 2e-4
BOOKKEEPING_SECONDS = 1.0  # a job's process, and its files
PILOT_BREATHS = 2000  # predicted by each thread, at most
PILOT_EVERY = 25  # test breaths, at least: a few cost more apiece than a whole chunk


@dataclass(frozen=True)
class JobCost:
    """In seconds. It holds for one size of network and batch, and any steps and folds."""

    a_step: Mapping[str, float]  # by model
    a_prediction: float  # a breath
    a_made_up_breath: float
    fixed: float

    def add_up(self, run: Run) -> float:
        settings, data = run.settings, run.data
        curve_steps = HISTORY_POINTS * FORWARD_SHARE * min(VALIDATION_BREATHS, data.train_breaths / settings.folds)
        curve_steps /= settings.batch_size
        steps = settings.count_steps()
        training = sum(self.a_step.get(model, 0) * (count + curve_steps) for model, count in steps.items())
        making_up = self.a_made_up_breath * count_made_up(settings, run.window) if settings.lung_share else 0
        return self.fixed + training + making_up + self.a_prediction * count_predicted(run)


def count_predicted(run: Run) -> float:
    return run.data.test_breaths + (run.data.train_breaths / run.settings.folds if run.has_cv else 0)


def guess_cost(run: Run, device: str) -> JobCost:
    settings = run.settings
    network = build_model(run, "network").to(device)
    lung_size = min(1, LUNG_PARAMETERS / sum(part.numel() for part in network.parameters()))
    count = min(settings.batch_size, run.data.train_breaths)
    features = torch.randn(count, run.window, len(run.config["feature_probe"]), device=device)
    examples = Examples(features, features[..., 0] < 9, features[..., 0], torch.arange(count, device=device))
    prepare_cpu(settings.threads)
    run_steps(network, examples, settings, 1, seed=0)  # the first step also loads kernels
    watch = Watch(deadline=time.time() + GUESS_SECONDS)
    with suppress(OutOfTime):
        run_steps(network, examples, settings, HISTORY_POINTS * (1 if device == "cpu" else GPU_STEPS_A_POINT), 0, watch)
    del network, examples, features
    torch.cuda.empty_cache()  # the workers need that memory
    step = _time_a_step(watch.history) if watch.history else GUESS_SECONDS
    a_step = {"network": step, "filler": step} | dict.fromkeys(LUNGS, step * lung_size)
    filling = FILLING_SECONDS / settings.threads if settings.recover else 0
    return JobCost(a_step, FORWARD_SHARE * step / count + filling, MAKING_UP_SECONDS, BOOKKEEPING_SECONDS)


def _time_a_step(history: History) -> float:
    """Early steps are slow while memory is first touched, so the first third is left out."""
    points: list[Any] = [{"step": 0, "seconds": 0}, *history]
    first, last = points[len(points) // 3], points[-1]
    return float((last["seconds"] - first["seconds"]) / (last["step"] - first["step"]))


@dataclass(frozen=True)
class Pilot:
    """The run's recipe, cut short, with nothing stored. It goes where the jobs will, beside as many others."""

    run: Run
    steps: int
    input_folder: Path
    cache: Path
    plugins: tuple[Plugin, ...]

    def __call__(self, device: str) -> JobCost:
        began = time.monotonic()
        load_all_code(self.plugins)
        settings = replace(self.run.settings, steps=self.steps)
        prepare_cpu(settings.threads)
        data = Dataset(self.input_folder, self.cache)
        training = np.flatnonzero(np.arange(len(data.train)) % settings.folds)
        fold = Fold(data, settings, self.run.window, 0, 0, training, training[:0], device)
        _ = fold.examples  # loaded here, so that they do not count as making up breaths
        a_step: dict[str, float] = {}
        preparing: dict[str, float] = {}

        def time_model(model: str, recipe: Recipe) -> Any:
            watch = Watch()
            start = time.monotonic()
            trained = recipe(watch)
            a_step[model] = _time_a_step(watch.history)
            preparing[model] = time.monotonic() - start - (watch.history[-1]["seconds"] or 0)
            return trained.cpu()

        models = train_models(fold, time_model)
        predictor = assemble_predictor(self.run, models, True, device)
        recovery = data.load_recovery("test") if "filler" in models else None
        a_thread = min(PILOT_BREATHS, max(2 * self.steps, len(data.test) // PILOT_EVERY))
        wanted = min(a_thread * min(count_threads(fold), MOST_THREADS), len(data.test))
        sample = np.linspace(0, len(data.test) - 1, wanted).astype(int)
        predict_for_job(predictor, data.test, sample[:8], recovery, fold)  # loads the decoder
        before_predicting = time.monotonic()
        predict_for_job(predictor, data.test, sample, recovery, fold)
        a_prediction = (time.monotonic() - before_predicting) / len(sample)

        making_up = preparing["network"] if "plain_lung" in a_step else 0
        stepping = sum(seconds * settings.count_steps()[model] for model, seconds in a_step.items())
        fixed = before_predicting - began - stepping - making_up + BOOKKEEPING_SECONDS
        return JobCost(a_step, a_prediction, making_up / count_made_up(settings, fold.window), fixed)
