"""Heads: what a network says about each step, and the loss that teaches it."""

import torch
from torch import Tensor

from ventilator.models.mixture import MIXTURE_COLUMNS, Mixture


class Head:
    """For each step the network gives a `centre` in cmH2O, (batch, steps), and `columns` more raw `outputs`."""

    columns = 0

    def compute_loss(self, centre: Tensor, outputs: Tensor, pressure: Tensor) -> Tensor:
        """(batch, steps). The loop averages it over the scored rows."""
        raise NotImplementedError

    def predict(self, centre: Tensor, outputs: Tensor) -> Tensor:
        return centre


class Point(Head):
    """The competition's metric itself."""

    def compute_loss(self, centre: Tensor, outputs: Tensor, pressure: Tensor) -> Tensor:
        return (centre - pressure).abs()


class Laplace(Head):
    """The 9th place's likelihood. Rows that the network expects to miss count for less."""

    columns = 1

    def compute_loss(self, centre: Tensor, outputs: Tensor, pressure: Tensor) -> Tensor:
        log_scale = outputs[..., 0].clamp(-4, 4)
        return (centre - pressure).abs() / log_scale.exp() + log_scale


class Levels(Head):
    """A probability for each of the sensor's levels, under cross-entropy. Its median has the least expected MAE."""

    columns = MIXTURE_COLUMNS

    def compute_loss(self, centre: Tensor, outputs: Tensor, pressure: Tensor) -> Tensor:
        return -Mixture.around(centre, outputs, reach=1).compute_log_probability(pressure)

    @torch.no_grad()
    def predict(self, centre: Tensor, outputs: Tensor) -> Tensor:
        return Mixture.around(centre, outputs, reach=1).find_median()
