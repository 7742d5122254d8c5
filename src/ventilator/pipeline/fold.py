"""One fold's recipe: which breaths and labels each of its models learns from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ventilator.models.gaps import GapFiller, Recovered
from ventilator.models.network import Network
from ventilator.recovery.recover import Recovery
from ventilator.runs.dataset import Dataset
from ventilator.settings import Settings
from ventilator.training.examples import Examples
from ventilator.training.loop import Watch, fit_scaling, run_steps

Weights = dict[str, Tensor]


def train_network(fold: "Fold", watch: Watch, start: Weights | None, pseudo_labels: np.ndarray | None) -> Network:
    """The plain network: features in, pressure out, on the other folds' labels."""
    examples = fold.examples
    if pseudo_labels is not None:
        examples = examples.add(fold.put(fold.test), fold.put(pseudo_labels))
    return fit(Network, examples, fold, fold.settings.count_steps()["network"], fold.draw_seed(0), watch, start)


def train_filler(fold: "Fold", watch: Watch, start: Weights | None, recovery: Recovery) -> Network:
    """The gap filler: the same, but shown what was recovered, and scored on the rest."""
    recovered = Recovered.from_recovery(recovery, fold.window, torch.device(fold.device))
    examples = replace(fold.examples, recovered=recovered)
    if fold.settings.learn_recovered:
        others = np.append(fold.validation, fold.test)
        blind = fold.put(others[(recovery.level[others] >= 0).any(axis=1)])
        examples = examples.add(blind, recovered.pressure[blind])
    return fit(GapFiller, examples, fold, fold.settings.count_steps()["filler"], fold.draw_seed(1), watch, start)


def fit(
    kind: type[Network], examples: Examples, fold: "Fold", steps: int, seed: int, watch: Watch, start: Weights | None
) -> Network:
    torch.manual_seed(seed)
    network = kind(examples.features.shape[-1], fold.settings).to(fold.device)
    if start:
        network.load_state_dict(network.state_dict() | start, strict=False)
    else:
        fit_scaling(network, fold.examples)
    if len(fold.validation):  # for the learning curve alone
        held_out = replace(examples, pressure=fold.gather_labels(fold.validation), pool=fold.put(fold.validation))
        watch = replace(watch, validation=held_out)
    run_steps(network, examples, fold.settings, steps, seed, watch)
    return network


@dataclass(frozen=True)
class Fold:
    """Breaths are numbered as in the data set: the training file's, then the test file's."""

    data: Dataset
    settings: Settings
    window: int
    number: int
    seed: int
    training: np.ndarray
    validation: np.ndarray
    device: str

    @property
    def test(self) -> np.ndarray:
        return np.arange(len(self.data.train), len(self.data))

    @cached_property
    def examples(self) -> Examples:
        """With the training folds' labels, and no others."""
        features = self.data.load_features(self.window, self.settings.features)
        lengths = np.concatenate([self.data.train.lengths, self.data.test.lengths])
        real = np.arange(self.window) < lengths[:, None]
        return Examples(self.put(features), self.put(real), self.gather_labels(self.training), self.put(self.training))

    def gather_labels(self, chosen: np.ndarray) -> Tensor:
        """(all breaths, window): NaN but for the chosen training breaths' rows with u_out == 0."""
        labels = np.full((len(self.data), self.window), np.nan, np.float32)
        labels[chosen] = self.data.train.cut_labels(chosen, self.window)
        return self.put(labels)

    def draw_seed(self, model: int) -> int:
        return int(np.random.SeedSequence([self.seed, self.number, model]).generate_state(1)[0])

    def put(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)
