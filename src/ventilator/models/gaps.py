"""The gap filler's extra inputs: what was recovered of a breath, seen from each step."""

from typing import NamedTuple

import torch
from torch import Tensor

from ventilator.data.grid import GRID_STEP, LOWEST_PRESSURE
from ventilator.rig.recovery import RECOVERY_STEPS, Recovery

TYPICAL_PRESSURE = 17.0  # cmH2O: the first guess for a breath with nothing recovered
GAP_FEATURE_COUNT = 19


class Recovered(NamedTuple):
    """A `Recovery` as tensors, padded to a window."""

    pressure: Tensor  # (breaths, steps); NaN where not recovered
    setting: Tensor
    clues: Tensor

    @staticmethod
    def from_recovery(recovery: Recovery, steps: int, device: torch.device) -> "Recovered":
        level, setting, clues = (torch.from_numpy(array).to(device) for array in recovery.to_arrays().values())
        pressure = torch.where(level >= 0, LOWEST_PRESSURE + GRID_STEP * level, torch.nan)
        extra, pad = steps - RECOVERY_STEPS, torch.nn.functional.pad
        return Recovered(
            pad(pressure, (0, extra), value=torch.nan), setting, pad(clues, (0, 0, 0, extra), value=torch.nan)
        )

    def select(self, chosen: Tensor) -> "Recovered":
        return Recovered(self.pressure[chosen], self.setting[chosen], self.clues[chosen])


def add_gap_features(features: Tensor, recovered: Recovered) -> Tensor:
    """Append GAP_FEATURE_COUNT columns. The last is the first guess: straight lines between known pressures."""
    known, pressure = ~recovered.pressure.isnan(), recovered.pressure.nan_to_num(TYPICAL_PRESSURE)
    steps = known.shape[1]
    step = torch.arange(steps, device=known.device)
    before = torch.where(known, step, -1).cummax(dim=1).values
    after = torch.where(known, step, steps).flip(1).cummin(dim=1).values.flip(1)
    has_before, has_after = before >= 0, after < steps
    start = torch.where(has_before, before, after).clamp(0, steps - 1)
    end = torch.where(has_after, after, before).clamp(0, steps - 1)
    along = ((step - start) / (end - start).clamp(min=1)).clamp(0, 1)
    guess = pressure.gather(1, start).lerp(pressure.gather(1, end), along)

    rise = guess.diff(dim=1, prepend=guess[:, :1])
    kp, ki, target = recovered.setting[:, :, None].expand(-1, -1, steps).unbind(dim=1)
    side, bound, gap_mean = recovered.clues.unbind(dim=-1)
    # Against a spread of 9 cmH2O, tenths would be lost: differences from the guess keep them.
    offsets = [rise, rise.diff(dim=1, append=rise[:, -1:]), rise.diff(dim=1, prepend=rise[:, :1])]
    offsets += [(target - guess) * (target > 0), (bound - guess) * ~known, (gap_mean - guess) * ~known]
    columns = [known, has_before, has_after, target > 0, ~bound.isnan() & ~known, ~gap_mean.isnan() & ~known]
    columns += [((step - start).abs() + 1).log(), ((end - step).abs() + 1).log()]
    columns += [(kp + 0.1).log(), (ki + 0.1).log(), target, side.nan_to_num()]
    columns += [*(torch.stack(offsets).nan_to_num() * 4).asinh(), guess]
    return torch.cat([features, torch.stack(columns, dim=-1)], dim=-1)
