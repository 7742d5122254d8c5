"""Training breaths, resident on the device, and the batches made of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ventilator.models.gaps import Hints

CUT_SHARE = 0.5  # of the gap filler's breaths lose their end
BLANK_SHARE = 0.1  # lose everything
REVEAL_SHARE = 0.3  # have their start revealed


class Batch(NamedTuple):
    inputs: tuple[Any, ...]  # the network's arguments: features, the mask of real steps, and what was recovered
    pressure: Tensor  # (batch, steps)
    scored: Tensor  # where the loss applies
    target: Tensor | None = None  # (batch, 1): the controller's; 0 where it is unknown


@dataclass(frozen=True)
class Examples:
    """Tensors cover every breath of the data set, so that workers can share them. `pool` names those in use."""

    features: Tensor
    real: Tensor
    pressure: Tensor  # NaN wherever this model may not see a label
    pool: Tensor
    recovered: Hints | None = None  # for a gap filler
    target: Tensor | None = None
    chances: tuple[np.ndarray, np.ndarray] | None = None  # of each in the pool, at the start and at the end

    def to(self, device: str) -> "Examples":
        moved: dict[str, Any] = {name: part.to(device) for name, part in vars(self).items() if torch.is_tensor(part)}
        return replace(self, **moved)

    def add(self, chosen: Tensor, labels: Tensor) -> "Examples":
        """Also train on those of these breaths that have any of these labels."""
        pool = torch.cat([self.pool, chosen[~labels.isnan().all(dim=1)]])
        return replace(self, pressure=self.pressure.index_copy(0, chosen, labels), pool=pool)

    def make_batch(self, chosen: Tensor, augment: bool = False, mixup: float = 0.0) -> Batch:
        features = self.features.index_select(0, chosen)
        pressure = self.pressure[chosen]
        target = None if self.target is None else self.target[chosen, None]
        extra: tuple[Hints, ...] = ()
        if self.recovered is not None:
            recovered = self.recovered.select(chosen)
            if augment:
                recovered = move_gaps(recovered, pressure)
            extra = (recovered,)
            pressure = torch.where(recovered.pressure.isnan(), pressure, torch.nan)
        elif mixup:
            share = torch.where(torch.rand(len(chosen), 1, device=chosen.device) < mixup, 0.5, 0)
            features = features.lerp(features.roll(1, 0), share[..., None])
            pressure = torch.where(share > 0, (pressure + pressure.roll(1, 0)) / 2, pressure)
            target = None if target is None else target.masked_fill(share > 0, 0)
        return Batch((features, self.real[chosen], *extra), pressure.nan_to_num(), ~pressure.isnan(), target)


def join_examples(parts: Sequence[Examples]) -> Examples:
    """The breaths of their pools, in order."""

    def join(name: str) -> Any:
        tensors = [getattr(part, name) for part in parts]
        if any(tensor is None for tensor in tensors):
            return None
        joined = tensors[0].new_empty(sum(sizes), *tensors[0].shape[1:])
        for tensor, part, place in zip(tensors, parts, joined.split(sizes), strict=True):
            torch.index_select(tensor, 0, part.pool, out=place)
        return joined

    sizes = [len(part.pool) for part in parts]
    pool = torch.arange(sum(sizes), device=parts[0].pool.device)
    return Examples(join("features"), join("real"), join("pressure"), pool, target=join("target"))


def mix_examples(real: Examples, made_up: Examples, share: float) -> Examples:
    """The made-up breaths have that share of the draws at first, and half of it in the end."""
    sizes = np.array([len(real.pool), len(made_up.pool)])
    first, last = (np.repeat([1 - part, part] / sizes, sizes) for part in (share, share / 2))
    return replace(join_examples([real, made_up]), chances=(first, last))


def move_gaps(recovered: Hints, labels: Tensor) -> Hints:
    """Real gaps are too few to learn from: copy in other breaths' gaps, and reveal parts of the real ones."""
    device = labels.device
    known = ~recovered.pressure.isnan()
    count, steps = known.shape
    cut, blank, reveal, place = torch.rand(4, count, 1, device=device)
    step = torch.arange(steps, device=device)
    borrowed = ~(known.roll(1, 0) & known.roll(2, 0))
    cut_off = (cut < CUT_SHARE) & (step > place * steps)
    hidden = known & (borrowed | cut_off | (blank < BLANK_SHARE))
    revealed = (reveal < REVEAL_SHARE) & (step < place * steps) & (step > 0) & known.any(dim=1, keepdim=True)
    pressure = torch.where(revealed, labels, recovered.pressure).masked_fill(hidden, torch.nan)
    side, bound, gap_mean = recovered.clues.unbind(dim=-1)
    # A bound is worked out from the pressures before it, and would give hidden ones away.
    bound = torch.where(hidden.roll(1, 1), torch.nan, bound)
    setting = recovered.setting.masked_fill(pressure.isnan().all(dim=1, keepdim=True), 0)
    return Hints(pressure, setting, torch.stack([side, bound, gap_mean], dim=-1))
