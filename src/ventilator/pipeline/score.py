"""Out-of-fold errors: pooled, by fold, by lung, and by the reason that a row was not recovered."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ventilator.data.breaths import Breaths
from ventilator.data.predictions import Predictions, Source, is_recovered

WRONG_BY = 0.035  # cmH2O: half a level


@dataclass(frozen=True)
class Errors:
    """One entry per scored training row."""

    row: np.ndarray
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


def measure_errors(train: Breaths, predictions: Predictions, chosen: np.ndarray) -> Errors:
    """For the chosen breaths."""
    is_chosen = np.zeros(len(train), bool)
    is_chosen[chosen] = True
    rows = train.scored_rows[is_chosen.repeat(train.lengths)[train.scored_rows]]
    predictions = predictions.align(train.id[rows])
    final, network = (np.abs(p.finish() - train.pressure[rows]) for p in (predictions, predictions.drop_recovery()))
    return Errors(rows, train.find_owners(rows), final, network, predictions.source)


def group_by_lung(train: Breaths) -> dict[str, np.ndarray]:
    """Which breaths belong to each R and C."""
    lungs = np.unique(np.column_stack([train.R, train.C])[train.scored_lengths > 0], axis=0)
    return {f"R={r:g} C={c:g}": (r == train.R) & (c == train.C) for r, c in lungs}


def score_out_of_fold(train: Breaths, folds: np.ndarray, predictions: Predictions) -> dict[str, Any]:
    return break_down(train, folds, measure_errors(train, predictions, np.arange(len(train))))


def break_down(train: Breaths, folds: np.ndarray, errors: Errors) -> dict[str, Any]:
    def summarise(groups: dict[str, np.ndarray]) -> dict[str, Any]:
        return {name: errors.summarise(rows) for name, own in groups.items() if (rows := own[errors.breath]).any()}

    by_fold = {str(fold): folds == fold for fold in np.unique(folds)}
    return errors.summarise() | {"folds": summarise(by_fold), "lungs": summarise(group_by_lung(train))}


def group_by_reason(errors: Errors) -> dict[str, np.ndarray]:
    """Which rows were recovered, and where the others lie in their breath."""
    recovered = is_recovered(errors.source)
    in_breath = np.bincount(errors.breath, recovered)
    earlier = recovered.cumsum() - (in_breath.cumsum() - in_breath)[errors.breath]  # recovered rows of the same breath
    later = in_breath[errors.breath] - earlier
    return {
        "Breaths with nothing recovered": ~recovered & (earlier == 0) & (later == 0),
        "After the last recovered row": ~recovered & (earlier > 0) & (later == 0),
        "Before the first recovered row": ~recovered & (earlier == 0) & (later > 0),
        "Gaps in between": ~recovered & (earlier > 0) & (later > 0),
        "Recovered with a model's help": errors.source == Source.RECOVERED_WITH_MODEL,
        "Recovered without a model": errors.source == Source.RECOVERED,
    }
