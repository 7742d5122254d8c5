"""A backbone between the scaling that it was trained with and a head."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ventilator.data.law import TARGET_SPACING
from ventilator.models.heads import Head
from ventilator.models.layers import Backbone, make_zeroed
from ventilator.registry import find_backbone, find_head
from ventilator.settings import Settings

LAGS = (1, 2, 3, 4)  # extra targets: the change in pressure over this many steps
FURTHEST_INPUT = 12.0  # standard deviations
SETTLED_STEP = 28  # just before breathing out, where the pressure is nearest its target
VOTE_REACH = 4.0  # steps
DISTANCE_UNIT = 3.0  # cmH2O
CPU_BATCH = 64
GPU_BATCH = 1024


class Output(NamedTuple):
    """In cmH2O and float32, (batch, steps)."""

    centre: Tensor  # the pressure, unless the head makes something else of it
    for_head: Tensor  # (batch, steps, the head's columns), raw
    changes: Tensor  # (batch, steps, LAGS), or no columns
    log_error: Tensor | None = None  # the error that the network expects of itself
    to_target: Tensor | None = None  # how far below the controller's target it takes the pressure to be


class Model(nn.Module):
    """What the loop can train: its `forward` gives an `Output`, which its head turns into a loss and a pressure."""

    head_rule: Head

    def predict(self, *inputs: Any) -> Tensor:
        """(2, batch, steps): the pressure, and the error to expect of it or else NaN."""
        output = self(*inputs)
        pressure = self.head_rule.predict(output.centre, output.for_head)
        error = torch.full_like(pressure, torch.nan) if output.log_error is None else output.log_error.exp()
        return torch.stack([pressure, error])


class Network(Model):
    input_mean: Tensor
    input_gain: Tensor
    output_mean: Tensor
    output_scale: Tensor

    def __init__(self, feature_count: int, settings: Settings) -> None:
        super().__init__()
        self.backbone: Backbone = find_backbone(settings.backbone).load()(feature_count, settings)
        self.head_rule = find_head(settings.head).load()()
        self.scales = settings.scaling
        self.pulls = settings.target_pull
        lag_columns = len(LAGS) if settings.extra_targets else 0
        pull_columns = 3 if settings.target_pull else 0
        self.head_columns = [1, self.head_rule.columns, lag_columns, pull_columns]
        self.head = nn.Linear(self.backbone.width, sum(self.head_columns))
        self.error_head = make_zeroed(self.backbone.width, 1) if settings.expected_error else None
        self.register_buffer("input_mean", torch.zeros(feature_count))
        self.register_buffer("input_gain", torch.ones(feature_count))
        self.register_buffer("output_mean", torch.zeros(()))
        self.register_buffer("output_scale", torch.ones(()))

    @torch.no_grad()
    def fit_scaling(self, features: Tensor, pressure: Tensor) -> None:
        """From training breaths only. A column that never varies in them is switched off: nothing is learnt of it."""
        if self.scales:
            spread, mean = torch.std_mean(features.flatten(0, 1), dim=0)
            self.input_mean[:] = mean
            self.input_gain[:] = torch.where(spread > 1e-5 * (1 + self.input_mean.abs()), 1 / spread, 0)
            self.output_mean.fill_(pressure.mean())
            self.output_scale.fill_(pressure.std(correction=0).clamp(min=1e-3))

    def scale_inputs(self, features: Tensor) -> Tensor:
        if not self.scales:
            return features
        return ((features - self.input_mean) * self.input_gain).clamp(-FURTHEST_INPUT, FURTHEST_INPUT)

    def read_output(self, hidden: Tensor, real: Tensor) -> Output:
        centre, for_head, changes, pull = apply_in_float32(self.head, hidden).split(self.head_columns, dim=-1)
        centre = centre[..., 0] * self.output_scale + self.output_mean
        to_target = None
        if self.pulls:
            to_target = DISTANCE_UNIT * pull[..., 0]
            centre = pull_to_target(centre, pull, real)
        log_error = None
        if self.error_head is not None:  # detached, so that it changes no prediction
            log_error = bound_log_error(apply_in_float32(self.error_head, hidden.detach())[..., 0])
        return Output(centre, for_head, changes * self.output_scale, log_error, to_target)

    def forward(self, features: Tensor, real: Tensor) -> Output:
        return self.read_output(self.backbone(self.scale_inputs(features), real), real)


@torch.no_grad()
def run_in_batches(model: Model, features: Tensor, real: Tensor, *recovered: Any) -> Tensor:
    """`predict` for any number of breaths, in float32 on every device.

    Batches all have one size, since a matrix product's last bits depend on its shape and a breath's
    prediction must not depend on its company.
    """
    size = CPU_BATCH if features.is_cpu else GPU_BATCH
    result = torch.zeros(2, *real.shape, device=features.device)
    for start in range(0, len(real), size):
        count = min(size, len(real) - start)
        batch = start + torch.arange(size, device=features.device).clamp(max=count - 1)
        predicted = model.predict(features[batch], real[batch], *(part.select(batch) for part in recovered))
        result[:, start : start + count] = predicted[:, :count]
    return result


def bound_log_error(raw: Tensor) -> Tensor:
    return (raw - 1).clamp(-5, 5)


def apply_in_float32(head: nn.Module, hidden: Tensor) -> Tensor:
    """float16 moves in steps of 0.03 at 40 cmH2O, half a level, and bfloat16 in steps of 0.25."""
    with torch.autocast("cuda" if hidden.is_cuda else "cpu", enabled=False):
        return head(hidden.float())


def pull_to_target(pressure: Tensor, raw: Tensor, real: Tensor) -> Tensor:
    """Shift a breath so that the pressure it aims at lands nearer a multiple of 5 cmH2O, as the rig's targets do.

    A network gets a breath's shape right long before its height. Each step says how far it is from the target,
    how much its vote counts and how far it follows; all three are learnt.
    """
    distance, vote, follow = raw.unbind(dim=-1)
    # Without this head start for late steps, about half of all seeds settle on early ones and never find the target.
    remoteness = (torch.arange(real.shape[1], device=real.device) - SETTLED_STEP).abs() / VOTE_REACH
    votes = (2 * vote - remoteness).masked_fill(~real, -torch.inf).softmax(dim=1)
    target = (votes * (pressure + DISTANCE_UNIT * distance)).sum(dim=1, keepdim=True)
    return pressure - torch.sigmoid(3 * follow - 1) * torch.sin(2 * math.pi / TARGET_SPACING * target)
