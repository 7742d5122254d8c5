"""The networks and inputs of the published recipes, rebuilt from summaries of the teams' write-ups."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ventilator.extend import Backbone, Settings, StepConv, TwoWayLstm, Window, backbone, feature


@feature
def raw(w: Window) -> list[np.ndarray]:
    return [w.time, w.u_in, w.u_out]


@feature
def logs(w: Window) -> list[np.ndarray]:
    return [np.log1p(column) for column in raw(w)]


def stack_lstms(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(TwoWayLstm(inputs, outputs) for inputs, outputs in pairwise(widths)))


def make_normed_dense(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.ReLU())


@backbone("first-place")
class FirstPlace(Backbone):
    def __init__(self, feature_count: int, settings: Settings) -> None:
        super().__init__()
        self.width = settings.width
        self.layers = stack_lstms(feature_count, *[self.width] * settings.layers)

    def forward(self, features: Tensor, real: Tensor) -> Tensor:
        return self.layers(features)


@backbone("third-place")
class ThirdPlace(Backbone):
    def __init__(self, feature_count: int, settings: Settings) -> None:
        super().__init__()
        widths = [max(settings.width >> layer, 4) for layer in range(settings.layers)]
        channels = max(settings.width // 16, 4)
        self.width = widths[-1]
        self.convolutions = nn.ModuleList(StepConv(feature_count, channels, size) for size in (2, 3, 4))
        self.layers = stack_lstms(feature_count + 3 * channels, *widths)

    def forward(self, features: Tensor, real: Tensor) -> Tensor:
        return self.layers(torch.cat([features, *(conv(features).relu() for conv in self.convolutions)], dim=-1))


@backbone("ninth-place")
class NinthPlace(Backbone):
    def __init__(self, feature_count: int, settings: Settings) -> None:
        super().__init__()
        self.width = width = settings.width
        self.layers = nn.Sequential(
            make_normed_dense(feature_count, width // 2),
            stack_lstms(width // 2, *[width] * settings.layers),
            make_normed_dense(width, width),
        )

    def forward(self, features: Tensor, real: Tensor) -> Tensor:
        return self.layers(features)
