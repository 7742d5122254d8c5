"""One plain network, trained and scored in this process: the unit of the tuning benchmarks."""

import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from common import make_examples

from ventilator.data.breaths import Breaths, choose_window, read_breaths
from ventilator.data.folds import split_breaths
from ventilator.models.network import Network
from ventilator.pipeline.inference import Predictor
from ventilator.settings import PRESETS, Settings
from ventilator.training.devices import prepare_cpu
from ventilator.training.loop import fit_scaling, run_steps

TRIAL_STEPS = 40
# The network on labelled breaths alone: no lung, and no loss on the controller's target.
PLAIN_OPTIONS = {"lung_share": 0, "target_loss": 0, "expected_error": False}
PLAIN = replace(PRESETS["quick"], steps=4500, learning_rate=0.018, weight_decay=0.15, **PLAIN_OPTIONS)


@dataclass(frozen=True)
class Result:
    seconds: float  # of CPU time, features and set-up included
    predicted: np.ndarray  # the held-out scored rows, not snapped
    truth: np.ndarray

    @property
    def mae(self) -> float:
        return float(np.abs(self.predicted - self.truth).mean())


@cache
def load_fold(data: Path, fold: int) -> tuple[Breaths, np.ndarray]:
    """The labelled breaths, and which of them are held out."""
    prepare_cpu(1)
    breaths = read_breaths(data / "train.csv", labelled=True)
    return breaths, split_breaths(breaths.breath_id, 5, seed=0) == fold


def run_trial(data: Path, settings: Settings, fold: int = 0, seed: int = 0, share: float = 1) -> Result:
    """Train on that share of the other folds' breaths."""
    breaths, held_out = load_fold(data, fold)
    training = np.random.default_rng(seed).permutation(np.flatnonzero(~held_out))
    window, began = choose_window(breaths, settings.all_steps), time.process_time()
    torch.manual_seed(seed)
    examples = make_examples(breaths, np.sort(training[: round(share * len(training))]), window, settings)
    network = Network(examples.features.shape[-1], settings)
    fit_scaling(network, examples)
    run_steps(network, examples, settings, settings.steps, seed)
    seconds, validation = time.process_time() - began, np.flatnonzero(held_out)
    predicted = Predictor(settings.features, window, False, network).predict(breaths, validation, None)
    rows, scored = breaths.locate_scored(validation, window)
    return Result(seconds, predicted.align(breaths.id[rows[scored]]).network, breaths.pressure[rows[scored]])


def count_steps(data: Path, settings: Settings, seconds: float) -> int:
    """The steps that fit that much CPU time."""
    breaths, _ = load_fold(data, 0)
    examples = make_examples(breaths, np.arange(1000), choose_window(breaths, settings.all_steps), settings)
    network = Network(examples.features.shape[-1], settings)
    fit_scaling(network, examples)
    run_steps(network, examples, settings, 2, seed=0)  # pays for the imports
    began = time.process_time()
    run_steps(network, examples, settings, TRIAL_STEPS, seed=0)
    return round(TRIAL_STEPS * seconds / (time.process_time() - began))
