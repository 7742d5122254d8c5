"""One fold's lungs. The plain one knows the training folds alone; the other also what is recovered of the test file."""

from dataclasses import replace

import numpy as np
import torch

from ventilator.data.breaths import Breaths
from ventilator.data.features import cut_window
from ventilator.models.gaps import Hints, pin_down
from ventilator.models.lung import WIDTH, Lung, describe_breaths
from ventilator.models.network import Network, run_in_batches
from ventilator.pipeline.split import Fold
from ventilator.recovery.recover import RECOVERY_STEPS, Recovery
from ventilator.training.examples import Examples, join_examples, mix_examples
from ventilator.training.loop import Watch, run_steps

CHUNK = 2000  # breaths
MOST_BREATHS = 40_000  # from each file; a model of this size gains nothing from more
RECOVERED_SHARE = 0.7  # of the first draws, at most; it falls to half
LEARNING_RATE = 0.015
WEIGHT_DECAY_AN_EPOCH = 0.0026  # the more often it sees each breath, the more it must forget
WEIGHT_DECAY = (0.02, 0.15)


def train_plain_lung(fold: Fold, watch: Watch) -> Lung:
    return _fit(fold, "plain_lung", _show_labels(fold, fold.training[:MOST_BREATHS]), watch, None)


def train_lung(fold: Fold, watch: Watch, plain_lung: Lung | None, network: Network) -> Lung:
    labelled = _show_labels(fold, fold.training[:MOST_BREATHS])
    recovered = _show_recovered(fold, network)
    if len(recovered.pool) > len(labelled.pool):  # only labels show the gaps, so they must not be drowned
        return _fit(fold, "lung", mix_examples(labelled, recovered, RECOVERED_SHARE), watch, plain_lung)
    return _fit(fold, "lung", join_examples([labelled, recovered]), watch, plain_lung)


def _fit(fold: Fold, model: str, examples: Examples, watch: Watch, start: Lung | None) -> Lung:
    steps = fold.settings.count_steps()[model]
    epochs = steps * fold.settings.batch_size / len(examples.pool)
    settings = replace(
        fold.settings,
        width=WIDTH,
        optimizer="muon",
        learning_rate=LEARNING_RATE,
        weight_decay=float(np.clip(WEIGHT_DECAY_AN_EPOCH * epochs, *WEIGHT_DECAY)),
        warmup=0.03,
        extra_targets=0,
        mixup=0,
    )
    torch.manual_seed(seed := fold.draw_seed(model))
    lung = (start or Lung()).to(fold.device)
    if len(fold.validation):  # for the learning curve alone
        watch = replace(watch, validation=_show_labels(fold, fold.validation[:CHUNK]).to(fold.device))
    run_steps(lung, examples.to(fold.device), settings, steps, seed, watch)
    return lung


def _show_labels(fold: Fold, chosen: np.ndarray) -> Examples:
    labels = fold.data.train.cut_labels(chosen, RECOVERY_STEPS)
    return _make_examples(fold.data.train, chosen, labels, labels, fold.train_recovery.select(chosen))


def _show_recovered(fold: Fold, network: Network) -> Examples:
    """The network's guesses carry the lung across the gaps, and it is scored only well after them."""
    chosen = np.arange(min(len(fold.test), MOST_BREATHS))
    recovery = fold.data.load_recovery("test").select(chosen)
    recovered = Hints.from_recovery(recovery, RECOVERY_STEPS, torch.device("cpu")).pressure
    own = slice(fold.test[0], fold.test[0] + len(chosen))
    guess = run_in_batches(network.to(fold.device), fold.examples.features[own], fold.examples.real[own])[0]
    pressure = pin_down(guess[:, :RECOVERY_STEPS].cpu(), recovered).numpy()
    is_known = recovery.level >= 0
    is_sure = is_known & np.roll(is_known, 1, axis=1) & np.roll(is_known, 2, axis=1)
    is_sure[:, :2] = False
    return _make_examples(fold.data.test, chosen, pressure, np.where(is_sure, pressure, np.nan), recovery)


def _make_examples(
    breaths: Breaths, chosen: np.ndarray, pressure: np.ndarray, labels: np.ndarray, recovery: Recovery
) -> Examples:
    """The other arrays cover the chosen breaths."""
    features = []
    for start in range(0, len(chosen), CHUNK):
        part = slice(start, start + CHUNK)
        window = cut_window(breaths, chosen[part], RECOVERY_STEPS)
        features.append(describe_breaths(window, pressure[part], recovery.start[part], recovery.target[part]))
    real = torch.from_numpy(~np.isnan(pressure))
    return Examples(torch.cat(features), real, torch.from_numpy(labels), torch.arange(len(chosen)))
