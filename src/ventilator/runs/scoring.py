"""Out-of-fold errors: pooled, by fold, by lung, and compared between runs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ventilator.data.breaths import Breaths
from ventilator.runs.predictions import Predictions, Source, is_recovered

WRONG_BY = 0.035  # cmH2O: half a level
RESAMPLES = 1000


@dataclass(frozen=True)
class Errors:
    """One entry per scored training row."""

    breath: np.ndarray  # the breath's number
    final: np.ndarray  # absolute, in cmH2O
    network: np.ndarray
    source: np.ndarray

    def summarise(self, rows: np.ndarray | slice = slice(None)) -> dict[str, Any]:
        final, source = self.final[rows], self.source[rows]
        recovered = is_recovered(source)
        return {
            "rows": len(final),
            "mae": float(final.mean()),
            "network_mae": float(self.network[rows].mean()),
            "recovered_share": float(recovered.mean()),
            "recovered_without_model_share": float(np.mean(source == Source.RECOVERED)),
            "wrong_share": float(np.mean(final[recovered] > WRONG_BY)) if recovered.any() else 0.0,
        }


def measure_errors(train: Breaths, predictions: Predictions) -> Errors:
    rows = train.scored_rows
    predictions, truth = predictions.align(train.id[rows]), train.pressure[rows]
    final, network = (np.abs(p.finish() - truth) for p in (predictions, predictions.drop_recovery()))
    return Errors(train.find_owners(rows), final, network, predictions.source)


def group_by_lung(train: Breaths) -> dict[str, np.ndarray]:
    """Which breaths belong to each R and C."""
    lungs = np.unique(np.column_stack([train.R, train.C])[train.scored_lengths > 0], axis=0)
    return {f"R={r:g} C={c:g}": (r == train.R) & (c == train.C) for r, c in lungs}


def score_out_of_fold(train: Breaths, folds: np.ndarray, predictions: Predictions) -> dict[str, Any]:
    errors = measure_errors(train, predictions)
    return errors.summarise() | {
        "folds": {str(fold): errors.summarise((folds == fold)[errors.breath]) for fold in np.unique(folds)},
        "lungs": {lung: errors.summarise(chosen[errors.breath]) for lung, chosen in group_by_lung(train).items()},
    }


@dataclass(frozen=True)
class Difference:
    first: float
    second: float
    low: float  # of second - first, 95%
    high: float


def compare_errors(first: np.ndarray, second: np.ndarray, breath: np.ndarray) -> Difference:
    """A paired bootstrap over whole breaths, since the rows of one breath err together."""
    counts, gaps = np.bincount(breath), np.bincount(breath, second - first)
    counts, gaps = counts[counts > 0], gaps[counts > 0]
    random = np.random.default_rng(0)
    draws = (random.integers(len(counts), size=len(counts)) for _ in range(RESAMPLES))
    low, high = np.quantile([gaps[draw].sum() / counts[draw].sum() for draw in draws], [0.025, 0.975])
    return Difference(float(first.mean()), float(second.mean()), float(low), float(high))
