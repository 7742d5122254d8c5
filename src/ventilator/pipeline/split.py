"""One fold's view of the data: the labels that its models may see, and no others."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ventilator.recovery.recover import Recovery
from ventilator.recovery.trust import recovery_is_right
from ventilator.runs.dataset import Dataset
from ventilator.settings import Settings
from ventilator.training.examples import Examples

MODELS = ("network", "filler", "plain_lung", "lung")  # a model's place here is part of its seed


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
        """With the training folds' labels, and the controller's targets in those breaths."""
        features = self.data.load_features(self.window, self.settings.features)
        lengths = np.concatenate([self.data.train.lengths, self.data.test.lengths])
        real = np.arange(self.window) < lengths[:, None]
        target = np.zeros(len(self.data), np.float32)
        if self.settings.target_loss and self.follows_law:
            target[self.training] = self.train_recovery.target[self.training]
        labels = self.gather_labels(self.training)
        return Examples(self.put(features), self.put(real), labels, self.put(self.training), target=self.put(target))

    def gather_labels(self, chosen: np.ndarray) -> Tensor:
        """(all breaths, window): NaN but for the chosen training breaths' rows with u_out == 0."""
        labels = np.full((len(self.data), self.window), np.nan, np.float32)
        labels[chosen] = self.data.train.cut_labels(chosen, self.window)
        return self.put(labels)

    @cached_property
    def train_recovery(self) -> Recovery:
        return self.data.load_recovery("train")

    @cached_property
    def follows_law(self) -> bool:
        """Whether the training breaths come from the rig's controller and sensor."""
        return recovery_is_right(self.data.train, self.training, self.train_recovery)

    def draw_seed(self, model: str) -> int:
        return int(np.random.SeedSequence([self.seed, self.number, MODELS.index(model)]).generate_state(1)[0])

    def put(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)
