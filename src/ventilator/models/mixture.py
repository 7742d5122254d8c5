"""A mixture of logistic distributions over the pressure."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ventilator.data.grid import GRID_STEP

COMPONENTS = 3
MIXTURE_COLUMNS = 3 * COMPONENTS
NARROWEST = 0.015  # cmH2O; about the spread that rounding to a level leaves
BISECTIONS = 10


class Mixture(NamedTuple):
    """Each field is (..., COMPONENTS)."""

    log_weight: Tensor
    centre: Tensor  # cmH2O, like the scale
    scale: Tensor

    @staticmethod
    def around(pressure: Tensor, raw: Tensor, reach: float) -> "Mixture":
        """From a network's MIXTURE_COLUMNS raw outputs. One unit of them moves a centre by `reach` cmH2O."""
        weight, offset, scale = raw.unflatten(-1, (3, COMPONENTS)).unbind(dim=-2)
        scale = (scale - 1.5).clamp(-5, 3).exp() + NARROWEST
        return Mixture(weight.log_softmax(dim=-1), pressure[..., None] + reach * offset, scale)

    def compute_log_probability(self, pressure: Tensor) -> Tensor:
        """Of the sensor's level at this pressure: the mass within half a level of it."""
        width = GRID_STEP / self.scale
        upper = (pressure[..., None] - self.centre) / self.scale + width / 2
        # log(sigmoid(upper) - sigmoid(upper - width)), in a form that stays finite far out in the tails
        log_mass = (-(-width).expm1()).log() - softplus(-upper) - softplus(upper - width)
        return (self.log_weight + log_mass).logsumexp(dim=-1)

    def compute_mean(self) -> Tensor:
        return (self.log_weight.exp() * self.centre).sum(dim=-1)

    def sample(self, which: Tensor, where: Tensor) -> Tensor:
        """From two uniform draws: one picks a component, the other a place in it."""
        component = (self.log_weight.exp().cumsum(dim=-1)[..., :-1] < which[..., None]).sum(dim=-1, keepdim=True)
        return (self.centre + self.scale * where.logit(1e-4)[..., None]).gather(-1, component)[..., 0]

    def compute_mass_below(self, pressure: Tensor) -> Tensor:
        return (self.log_weight.exp() * ((pressure[..., None] - self.centre) / self.scale).sigmoid()).sum(dim=-1)

    def find_median(self) -> Tensor:
        low = self.centre.amin(dim=-1)
        high = self.centre.amax(dim=-1)
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            is_above = self.compute_mass_below(middle) > 0.5
            low = torch.where(is_above, low, middle)
            high = torch.where(is_above, middle, high)
        return (low + high) / 2
