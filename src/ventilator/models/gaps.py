"""The gap filler: a network that is also given what was recovered of a breath."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ventilator.data.grid import GRID_STEP, LOWEST_PRESSURE
from ventilator.models.layers import make_dense
from ventilator.models.network import Network, Output, apply_in_float32
from ventilator.rig.recovery import RECOVERY_STEPS, Recovery
from ventilator.settings import Settings

TYPICAL_PRESSURE = 17.0  # cmH2O
CLUE_COLUMNS, CLUE_WIDTH = 19, 64


class Recovered(NamedTuple):
    """A `Recovery` as tensors, padded to a window."""

    pressure: Tensor  # (breaths, steps); NaN where not recovered
    setting: Tensor
    clues: Tensor

    @staticmethod
    def from_recovery(recovery: Recovery, steps: int, device: torch.device) -> "Recovered":
        level, setting, clues = (torch.from_numpy(array).to(device) for array in vars(recovery).values())
        pressure = torch.where(level >= 0, LOWEST_PRESSURE + GRID_STEP * level, torch.nan)
        extra, pad = steps - RECOVERY_STEPS, torch.nn.functional.pad
        return Recovered(
            pad(pressure, (0, extra), value=torch.nan), setting, pad(clues, (0, 0, 0, extra), value=torch.nan)
        )

    def select(self, chosen: Tensor) -> "Recovered":
        return Recovered(self.pressure[chosen], self.setting[chosen], self.clues[chosen])


class Anchors(NamedTuple):
    """For each step, the recovered steps on either side. With one side only, both are that one."""

    start: Tensor
    end: Tensor
    along: Tensor  # 0 at `start`, 1 at `end`
    has_before: Tensor
    has_after: Tensor

    @staticmethod
    def find(known: Tensor) -> "Anchors":
        steps = known.shape[1]
        step = torch.arange(steps, device=known.device)
        before = torch.where(known, step, -1).cummax(dim=1).values
        after = torch.where(known, step, steps).flip(1).cummin(dim=1).values.flip(1)
        start = torch.where(before >= 0, before, after).clamp(0, steps - 1)
        end = torch.where(after < steps, after, before).clamp(0, steps - 1)
        along = ((step - start) / (end - start).clamp(min=1)).clamp(0, 1) * (end > start)
        return Anchors(start, end, along, before >= 0, after < steps)

    def interpolate(self, values: Tensor) -> Tensor:
        return values.gather(1, self.start).lerp(values.gather(1, self.end), self.along)


class GapFiller(Network):
    """Predicts the whole breath with the clues in view, then pins that down as far as it trusts the pins."""

    def __init__(self, feature_count: int, settings: Settings) -> None:
        super().__init__(feature_count, settings)
        self.read_clues = make_dense(CLUE_COLUMNS, CLUE_WIDTH, feature_count)
        self.gap_head = nn.Linear(self.backbone.width, 2)
        for parameter in (*self.read_clues[-1].parameters(), *self.gap_head.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, real: Tensor, recovered: Recovered) -> Output:  # type: ignore[override]
        anchors = Anchors.find(~recovered.pressure.isnan())
        hidden = self.backbone(self.scale_inputs(features) + self.read_clues(describe_gaps(recovered, anchors)), real)
        free = self.read_output(hidden, real)
        trust, log_error = apply_in_float32(self.gap_head, hidden).unbind(dim=-1)
        pressure = pin_down(free.pressure, recovered.pressure, anchors, 2 * trust.sigmoid())
        return Output(pressure, free.changes, (log_error - 1).clamp(-5, 5))


def pin_down(predicted: Tensor, recovered: Tensor, anchors: Anchors | None = None, trust: Tensor | float = 1) -> Tensor:
    """Shift each gap by the prediction's misses on either side of it. `recovered` is NaN in the gaps."""
    misses = torch.where(recovered.isnan(), 0, recovered.nan_to_num() - predicted)
    return predicted + trust * (anchors or Anchors.find(~recovered.isnan())).interpolate(misses)


def describe_gaps(recovered: Recovered, anchors: Anchors) -> Tensor:
    """(breaths, steps, CLUE_COLUMNS), each of about unit size."""
    known = ~recovered.pressure.isnan()
    guess = anchors.interpolate(recovered.pressure.nan_to_num(TYPICAL_PRESSURE))
    step = torch.arange(known.shape[1], device=known.device)
    rise = guess.diff(dim=1, prepend=guess[:, :1])
    kp, ki, target = recovered.setting[:, :, None].expand(-1, -1, len(step)).unbind(dim=1)
    side, bound, gap_mean = recovered.clues.unbind(dim=-1)
    # Against a spread of 9 cmH2O, tenths would be lost: differences from the guess keep them.
    offsets = [rise, rise.diff(dim=1, append=rise[:, -1:]), rise.diff(dim=1, prepend=rise[:, :1])]
    offsets += [(target - guess) * (target > 0), (bound - guess) * ~known, (gap_mean - guess) * ~known]
    columns = [known, anchors.has_before, anchors.has_after, target > 0, side.nan_to_num()]
    columns += [~bound.isnan() & ~known, ~gap_mean.isnan() & ~known]
    columns += [(step - anchors.start).abs().log1p(), (anchors.end - step).abs().log1p()]
    columns += [kp.log1p(), ki.log1p(), target / 10 - 2, (guess - TYPICAL_PRESSURE) / 9]
    return torch.stack([*columns, *(torch.stack(offsets).nan_to_num() * 4).asinh() / 2], dim=-1)
