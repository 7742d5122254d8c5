"""The gap filler: a network that is also given what was recovered of a breath."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ventilator.models.layers import make_dense, make_zeroed
from ventilator.models.network import Network, Output, apply_in_float32, bound_log_error
from ventilator.recovery.recover import RECOVERY_STEPS, Recovery
from ventilator.settings import Settings

TYPICAL_PRESSURE = 17.0  # cmH2O
PRESSURE_SPREAD = 9.0
CLUE_COLUMNS = 19
CLUE_WIDTH = 64


class Hints(NamedTuple):
    """A `Recovery` as tensors, padded to a window."""

    pressure: Tensor  # (breaths, steps); NaN where not recovered
    setting: Tensor
    clues: Tensor

    @staticmethod
    def from_recovery(recovery: Recovery, steps: int, device: torch.device) -> "Hints":
        pressure = torch.from_numpy(recovery.to_pressures(steps))
        clues = nn.functional.pad(torch.from_numpy(recovery.clues), (0, 0, 0, steps - RECOVERY_STEPS), value=torch.nan)
        return Hints(pressure.to(device), torch.from_numpy(recovery.setting).to(device), clues.to(device))

    def select(self, chosen: Tensor) -> "Hints":
        return Hints(self.pressure[chosen], self.setting[chosen], self.clues[chosen])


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
        along = torch.where(end > start, (step - start) / (end - start).clamp(min=1), 0)
        return Anchors(start, end, along, before >= 0, after < steps)

    def interpolate(self, values: Tensor) -> Tensor:
        return values.gather(1, self.start).lerp(values.gather(1, self.end), self.along)


class GapFiller(Network):
    """Predicts the whole breath with the clues in view, then pins that down as far as it trusts the pins."""

    def __init__(self, feature_count: int, settings: Settings) -> None:
        super().__init__(feature_count, replace(settings, head="point", expected_error=False))
        self.read_clues = make_dense(CLUE_COLUMNS, CLUE_WIDTH, feature_count)
        self.gap_head = make_zeroed(self.backbone.width, 2)
        for parameter in self.read_clues[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, real: Tensor, recovered: Hints) -> Output:  # type: ignore[override]
        anchors = Anchors.find(~recovered.pressure.isnan())
        hidden = self.backbone(self.scale_inputs(features) + self.read_clues(describe_gaps(recovered, anchors)), real)
        free = self.read_output(hidden, real)
        trust, log_error = apply_in_float32(self.gap_head, hidden).unbind(dim=-1)
        pressure = pin_down(free.centre, recovered.pressure, anchors, 2 * trust.sigmoid())
        return free._replace(centre=pressure, log_error=bound_log_error(log_error))


def pin_down(predicted: Tensor, recovered: Tensor, anchors: Anchors | None = None, trust: Tensor | float = 1) -> Tensor:
    """Shift each gap by the prediction's misses on either side of it. `recovered` is NaN in the gaps."""
    misses = torch.where(recovered.isnan(), 0, recovered.nan_to_num() - predicted)
    return predicted + trust * (anchors or Anchors.find(~recovered.isnan())).interpolate(misses)


def describe_gaps(recovered: Hints, anchors: Anchors) -> Tensor:
    """(breaths, steps, CLUE_COLUMNS), each of about unit size."""
    known = ~recovered.pressure.isnan()
    guess = anchors.interpolate(recovered.pressure.nan_to_num(TYPICAL_PRESSURE))
    step = torch.arange(known.shape[1], device=known.device)
    rise = guess.diff(dim=1, prepend=guess[:, :1])
    kp, ki, target = recovered.setting[:, :, None].expand(-1, -1, len(step)).unbind(dim=1)
    side, bound, gap_mean = recovered.clues.unbind(dim=-1)
    columns = {
        "is recovered": known,
        "has a recovered step before": anchors.has_before,
        "has one after": anchors.has_after,
        "has a setting": target > 0,
        "side of the bound": side.nan_to_num(),
        "has a bound": ~bound.isnan() & ~known,
        "has a gap mean": ~gap_mean.isnan() & ~known,
        "steps since the anchor": (step - anchors.start).abs().log1p(),
        "steps to the next anchor": (anchors.end - step).abs().log1p(),
        "kp": kp.log1p(),
        "ki": ki.log1p(),
        "target": target / 10 - 2,
        "guess": (guess - TYPICAL_PRESSURE) / PRESSURE_SPREAD,
        "rise": _magnify(rise),
        "bend ahead": _magnify(rise.diff(dim=1, append=rise[:, -1:])),
        "bend behind": _magnify(rise.diff(dim=1, prepend=rise[:, :1])),
        "to the target": _magnify(torch.where(target > 0, target - guess, 0)),
        "to the bound": _magnify(torch.where(known, 0, bound - guess)),
        "to the gap mean": _magnify(torch.where(known, 0, gap_mean - guess)),
    }
    return torch.stack(list(columns.values()), dim=-1)


def _magnify(difference: Tensor) -> Tensor:
    """Against the pressure's spread, tenths of a cmH2O would be lost."""
    return (4 * difference.nan_to_num()).asinh() / 2
