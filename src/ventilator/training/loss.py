"""The head's loss over the scored rows, which by default is the competition's MAE, and the terms that help it."""

import torch
from torch import Tensor

from ventilator.models.heads import Head
from ventilator.models.network import LAGS, Output
from ventilator.settings import Settings
from ventilator.training.examples import Batch

ERROR_WEIGHT = 0.02  # cmH2O: enough to train the expected error, too little to bend the pressure


def average_scored(values: Tensor, scored: Tensor) -> Tensor:
    """Selected, not multiplied, since NaN times zero is NaN; and divided by the scored steps, not by all."""
    return torch.where(scored, values, 0).sum() / scored.sum().clamp(min=1)


def compute_loss(head: Head, output: Output, batch: Batch, settings: Settings) -> tuple[Tensor, Tensor]:
    """The loss, and the MAE."""
    loss = average_scored(head.compute_loss(output.centre, output.for_head, batch.pressure), batch.scored)
    if settings.extra_targets:
        changes = batch.pressure[..., None] - _stack_lags(batch.pressure)
        both_scored = batch.scored[..., None] & _stack_lags(batch.scored)
        loss = loss + settings.extra_targets * average_scored((output.changes - changes).abs(), both_scored)
    if settings.target_loss and output.to_target is not None and batch.target is not None:
        misses = (batch.pressure + output.to_target - batch.target).abs()
        loss = loss + settings.target_loss * average_scored(misses, batch.scored & (batch.target > 0))
    with torch.no_grad():
        errors = (head.predict(output.centre, output.for_head) - batch.pressure).abs()
    if output.log_error is not None:  # the Laplace likelihood of the errors as they are
        loss = loss + ERROR_WEIGHT * average_scored(errors / output.log_error.exp() + output.log_error, batch.scored)
    return loss, average_scored(errors, batch.scored)


def _stack_lags(values: Tensor) -> Tensor:
    padded = torch.nn.functional.pad(values, (max(LAGS), 0))
    return torch.stack([padded[:, max(LAGS) - lag : -lag] for lag in LAGS], dim=-1)
