"""The competition's metric as a loss, and the extra terms that help to reach it."""

import torch
from torch import Tensor

from ventilator.models.network import LAGS, Output
from ventilator.training.examples import Batch

ERROR_WEIGHT = 0.02  # cmH2O: enough to train the expected error, too little to bend the pressure


def average_scored(values: Tensor, scored: Tensor) -> Tensor:
    """Selected, not multiplied, since NaN times zero is NaN; and divided by the scored steps, not by all."""
    return torch.where(scored, values, 0).sum() / scored.sum().clamp(min=1)


def compute_loss(output: Output, batch: Batch, extra_targets: float) -> tuple[Tensor, Tensor]:
    """The loss, and the MAE within it."""
    errors = (output.pressure - batch.pressure).abs()
    loss = mae = average_scored(errors, batch.scored)
    if extra_targets:
        changes = batch.pressure[..., None] - _stack_lags(batch.pressure)
        both_scored = batch.scored[..., None] & _stack_lags(batch.scored)
        loss = loss + extra_targets * average_scored((output.changes - changes).abs(), both_scored)
    if output.log_error is not None:  # the Laplace likelihood of the errors as they are
        log_error = output.log_error
        loss = loss + ERROR_WEIGHT * average_scored(errors.detach() / log_error.exp() + log_error, batch.scored)
    return loss, mae.detach()


def _stack_lags(values: Tensor) -> Tensor:
    padded = torch.nn.functional.pad(values, (max(LAGS), 0))
    return torch.stack([padded[:, max(LAGS) - lag : -lag] for lag in LAGS], dim=-1)
