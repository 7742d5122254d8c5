"""Blending runs' predictions, with weights fitted out of fold."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ventilator.data.breaths import Breaths
from ventilator.data.predictions import Predictions, is_recovered
from ventilator.pipeline.ensemble import combine

BlendMethod = Literal["weights", "median", "mean"]
FITTING_ROWS = 200_000


def blend_predictions(
    out_of_fold: Sequence[Predictions] | None,
    test: Sequence[Predictions],
    method: BlendMethod,
    train: Breaths,
    folds: np.ndarray,
) -> tuple[Predictions | None, Predictions, list[float | None]]:
    """The blend's out-of-fold and test predictions, and each member's weight if they were fitted."""
    if method != "weights":
        return combine(out_of_fold, method) if out_of_fold else None, combine(test, method), [None] * len(test)
    assert out_of_fold
    rows = train.scored_rows
    members = [member.align(train.id[rows]) for member in out_of_fold]
    weights, row_weights = cross_fit(members, train.pressure[rows], folds[train.find_owners(rows)])
    return combine(members, "mean", row_weights), combine(test, "mean", weights), weights.tolist()


def cross_fit(members: Sequence[Predictions], truth: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights for the test file, (members,), and for each row, (members, rows), fitted without that row's fold."""
    residuals = np.stack([member.pressure - truth for member in members])
    weighed = ~is_recovered(np.max([member.source for member in members], axis=0))
    by_fold = np.stack([fit_weights(residuals[:, weighed & (folds != fold)]) for fold in range(folds.max() + 1)])
    return fit_weights(residuals[:, weighed]), by_fold[folds].T


def fit_weights(residuals: np.ndarray) -> np.ndarray:
    """The weights, none negative and summing to 1, with the least MAE. `residuals` is (members, rows)."""
    from scipy.optimize import minimize  # slow to import

    count, rows = residuals.shape
    equal = np.full(count, 1 / count)
    sample = np.ascontiguousarray(residuals[:, :: rows // FITTING_ROWS + 1])
    if not sample.any():
        return equal
    sample = sample / np.abs(sample).mean()

    def measure(weights: np.ndarray) -> tuple[float, np.ndarray]:
        blended = weights @ sample
        rounded = np.hypot(blended, 0.01)  # the absolute value, without the corner that stalls the solver
        return float(rounded.mean()), sample @ (blended / rounded) / len(blended)

    sums_to_one = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    weights = minimize(measure, equal, jac=True, method="SLSQP", bounds=[(0, 1)] * count, constraints=sums_to_one).x
    return np.asarray(weights.clip(0) / weights.clip(0).sum())
