"""One fold's network, trained by the recipe and scored in this process: the unit of the tuning benchmarks."""

import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ventilator.data.breaths import choose_window
from ventilator.data.folds import split_breaths
from ventilator.pipeline.inference import Predictor
from ventilator.pipeline.recipe import train_models
from ventilator.pipeline.split import Fold
from ventilator.runs.dataset import Dataset
from ventilator.settings import PRESETS, Settings
from ventilator.training.devices import prepare_cpu
from ventilator.training.loop import Watch

# The network on labelled breaths alone: no lung, and no loss on the controller's target.
PLAIN_OPTIONS = {"lung_share": 0, "target_loss": 0, "expected_error": False}
PLAIN = replace(PRESETS["quick"], steps=4500, learning_rate=0.018, weight_decay=0.15, **PLAIN_OPTIONS)


@dataclass(frozen=True)
class Result:
    seconds: float  # of CPU time, for all that follows the parsing of the files: features, decoding, lung and training
    predicted: np.ndarray  # the held-out scored rows, not snapped
    truth: np.ndarray

    @property
    def mae(self) -> float:
        return float(np.abs(self.predicted - self.truth).mean())


def run_trial(
    folder: Path,
    settings: Settings,
    fold: int = 0,
    seed: int = 0,
    share: float = 1,
    device: str = "cpu",
    cache: Path | None = None,
) -> Result:
    """Train on that share of the other folds' breaths. Without a `cache`, nothing is there beforehand."""
    prepare_cpu(1)
    with tempfile.TemporaryDirectory() as scratch:
        data = Dataset(folder, cache or Path(scratch))
        breaths = data.train
        held_out = split_breaths(breaths.breath_id, 5, seed=0) == fold
        training = np.random.default_rng(seed).permutation(np.flatnonzero(~held_out))
        training = np.sort(training[: round(share * len(training))])
        window = choose_window(breaths, settings.all_steps)
        began = time.process_time()
        split = Fold(data, replace(settings, recover=False), window, fold, seed, training, training[:0], device)
        network = train_models(split, lambda model, recipe: recipe(Watch()))["network"]
        seconds = time.process_time() - began
        validation = np.flatnonzero(held_out)
        predicted = Predictor(settings.features, window, False, network).predict(breaths, validation, None)
        rows, scored = breaths.locate_scored(validation, window)
        return Result(seconds, predicted.align(breaths.id[rows[scored]]).network, breaths.pressure[rows[scored]])


def count_steps(train: Callable[[int], Result], seconds: float) -> int:
    """The steps that fit that much CPU time."""
    train(1)  # pays for the imports
    fixed = train(1).seconds
    steps = 1
    spent = 0.0
    while spent < math.sqrt(seconds) / 4:  # a small share of a long budget, and enough of a short one
        steps *= 3
        spent = train(steps).seconds - fixed
    return max(1, round((steps - 1) * (seconds - fixed) / spent))
