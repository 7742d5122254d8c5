"""A backbone between the scaling that it was trained with and a linear head."""

import importlib
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ventilator.models.layers import Backbone
from ventilator.registry import BACKBONES
from ventilator.rig.law import TARGET_SPACING
from ventilator.settings import Settings

LAGS = (1, 2, 3, 4)  # extra targets: the change in pressure over this many steps
FURTHEST_INPUT = 12.0  # standard deviations
SETTLED_STEP = 28  # just before breathing out, where the pressure is nearest its target
VOTE_REACH = 4.0  # steps


class Output(NamedTuple):
    """In cmH2O and float32, (batch, steps)."""

    pressure: Tensor
    changes: Tensor  # (batch, steps, LAGS), or no columns
    log_error: Tensor | None = None  # the error that the network expects of itself


class Network(nn.Module):
    input_mean: Tensor
    input_gain: Tensor
    output_mean: Tensor
    output_scale: Tensor

    def __init__(self, feature_count: int, settings: Settings) -> None:
        super().__init__()
        module, name = BACKBONES[settings.backbone].path.split(".")
        backbone_class = getattr(importlib.import_module(f"ventilator.models.{module}"), name)
        self.backbone: Backbone = backbone_class(feature_count, settings)
        self.scales, self.pulls = settings.scaling, settings.target_pull
        self.lag_count = len(LAGS) if settings.extra_targets else 0
        self.head = nn.Linear(self.backbone.width, 1 + self.lag_count + 3 * self.pulls)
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

    def scale_inputs(self, features: Tensor) -> Tensor:
        if not self.scales:
            return features
        return ((features - self.input_mean) * self.input_gain).clamp(-FURTHEST_INPUT, FURTHEST_INPUT)

    def read_output(self, hidden: Tensor, real: Tensor) -> Output:
        raw = apply_in_float32(self.head, hidden)
        pressure = raw[..., 0] * self.output_scale + self.output_mean
        if self.pulls:
            pressure = pull_to_target(pressure, raw[..., -3:], real)
        return Output(pressure, raw[..., 1 : 1 + self.lag_count] * self.output_scale)

    def forward(self, features: Tensor, real: Tensor) -> Output:
        return self.read_output(self.backbone(self.scale_inputs(features), real), real)


def apply_in_float32(head: nn.Module, hidden: Tensor) -> Tensor:
    """float16 moves in steps of 0.03 at 40 cmH2O, half a level."""
    with torch.autocast("cuda" if hidden.is_cuda else "cpu", enabled=False):
        return head(hidden.float())


def pull_to_target(pressure: Tensor, raw: Tensor, real: Tensor) -> Tensor:
    """Shift a breath so that the pressure it aims at lands nearer a multiple of 5 cmH2O, as the rig's targets do.

    A network gets a breath's shape right long before its height. Each step says how far it is from the target,
    how much its vote counts and how far it follows; all three are learnt from the MAE alone.
    """
    distance, vote, follow = raw.unbind(dim=-1)
    # Without this head start for late steps, about half of all seeds settle on early ones and never find the target.
    remoteness = (torch.arange(real.shape[1], device=real.device) - SETTLED_STEP).abs() / VOTE_REACH
    votes = (2 * vote - remoteness).masked_fill(~real, -torch.inf).softmax(dim=1)
    target = (votes * (pressure + 3 * distance)).sum(dim=1, keepdim=True)
    return pressure - torch.sigmoid(3 * follow - 1) * torch.sin(2 * math.pi / TARGET_SPACING * target)
