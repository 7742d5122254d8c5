"""A backbone between the scaling that it was trained with and a linear head."""

import importlib
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ventilator.models.layers import Backbone
from ventilator.models.registry import BACKBONES
from ventilator.settings import Settings

LAGS = (1, 2, 3, 4)  # extra targets: the change in pressure over this many steps
FURTHEST_INPUT = 12.0  # standard deviations


class Output(NamedTuple):
    """In cmH2O and float32, (batch, steps)."""

    pressure: Tensor
    changes: Tensor  # (batch, steps, LAGS), or no columns
    log_error: Tensor | None  # the error that the network expects of itself


class Network(nn.Module):
    """A gap filler (`fills_gaps`) corrects its last input column, a first guess, and also predicts its own error."""

    input_mean: Tensor
    input_gain: Tensor
    output_mean: Tensor
    output_scale: Tensor

    def __init__(self, feature_count: int, settings: Settings, fills_gaps: bool = False) -> None:
        super().__init__()
        module, name = BACKBONES[settings.backbone].path.split(".")
        self.backbone: Backbone = getattr(importlib.import_module(f"ventilator.models.{module}"), name)(
            feature_count, settings
        )
        self.fills_gaps, self.scales = fills_gaps, settings.scaling
        self.lag_count = len(LAGS) if settings.extra_targets else 0
        self.head = nn.Linear(self.backbone.width, 1 + self.lag_count + fills_gaps)
        self.register_buffer("input_mean", torch.zeros(feature_count))
        self.register_buffer("input_gain", torch.ones(feature_count))
        self.register_buffer("output_mean", torch.zeros(()))
        self.register_buffer("output_scale", torch.ones(()))

    @torch.no_grad()
    def fit_scaling(self, features: Tensor, pressure: Tensor) -> None:
        """From training breaths only. A column that never varies in them is switched off: nothing is learnt of it."""
        if self.scales:
            spread, self.input_mean[:] = torch.std_mean(features.flatten(0, 1), dim=0)
            self.input_gain[:] = torch.where(spread > 1e-5 * (1 + self.input_mean.abs()), 1 / spread, 0)
            self.output_mean.fill_(pressure.mean())
            self.output_scale.fill_(pressure.std(correction=0).clamp(min=1e-3))

    def forward(self, features: Tensor, real: Tensor) -> Output:
        inputs = features
        if self.scales:
            inputs = ((features - self.input_mean) * self.input_gain).clamp(-FURTHEST_INPUT, FURTHEST_INPUT)
        hidden = self.backbone(inputs, real)
        with torch.autocast("cuda" if hidden.is_cuda else "cpu", enabled=False):  # float16 steps by 0.03 at 40 cmH2O
            raw = self.head(hidden.float())
        pressure = raw[..., 0] * self.output_scale + (features[..., -1] if self.fills_gaps else self.output_mean)
        changes = raw[..., 1 : 1 + self.lag_count] * self.output_scale
        return Output(pressure, changes, raw[..., -1] if self.fills_gaps else None)
