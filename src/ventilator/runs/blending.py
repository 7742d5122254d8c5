"""Blending runs into a new run, with weights fitted out of fold."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ventilator.errors import UserError
from ventilator.files import lock_folder
from ventilator.runs.dataset import Dataset
from ventilator.runs.ensembling import write_results
from ventilator.runs.folder import LEDGER, OUT_OF_FOLD, TEST, Run, write_config
from ventilator.runs.predictions import Method, Predictions, combine, is_recovered
from ventilator.runs.workspace import clear_folder, copy_run

BlendMethod = Literal["weights", "median", "mean"]
FITTING_ROWS = 200_000


def create_blend(folder: Path, members: Sequence[Run], data: Dataset, method: BlendMethod, recover: bool) -> Run:
    """The blend keeps copies of its members, so it can be moved and can predict on its own."""
    names = [member.name for member in members]
    if len(set(names)) < len(names) or folder.name in names:
        raise UserError("Name each run once, and give the blend a --name of its own.")
    for member in members:
        member.require_same_data(data.record)
        member.require_current()
        _require_weighable(member, method)
    with lock_folder(folder):
        if any(folder.glob("[!.]*")) and not (folder / "members").is_dir():
            raise UserError(f"{folder} holds trained models or other files. Give the blend another --name.")
        clear_folder(folder, keep=(LEDGER,))
        for member in members:
            copy_run(member.folder, folder / "members" / member.name)
        config = {"members": [{"name": name, "weight": None} for name in names], "data": asdict(data.record)}
        blend = write_config(folder, config)
    return ensemble_blend(blend, data, method, recover)


def ensemble_blend(blend: Run, data: Dataset, method: BlendMethod, recover: bool) -> Run:
    members = [member.run for member in blend.members]
    _require_weighable(blend, method)
    average: Method = "mean" if method == "weights" else method

    def load(name: str) -> list[Predictions]:
        loaded = [Predictions.load(member.folder / name) for member in members]
        return loaded if recover else [predictions.drop_recovery() for predictions in loaded]

    with lock_folder(blend.folder):
        for member in members:
            member.require_current()
        out_of_fold, weights = None, None
        if blend.has_cv:
            rows = data.train.scored_rows
            parts, row_weights = [part.align(data.train.id[rows]) for part in load(OUT_OF_FOLD)], None
            if method == "weights":
                folds = blend.read_folds(data)[data.train.find_owners(rows)]
                weights, row_weights = _cross_fit(parts, data.train.pressure[rows], folds)
            out_of_fold = combine(parts, average, row_weights)
        listed: list[Any] = [None] * len(members) if weights is None else weights.tolist()
        config = blend.config | {
            "members": [{"name": m.name, "weight": w} for m, w in zip(members, listed, strict=True)]
        }
        blend = write_config(blend.folder, config)
        notes = {"method": average, "recover": recover, "stamp": blend.compute_stamp()}
        write_results(blend, data, out_of_fold, combine(load(TEST), average, weights), notes)
    return blend


def _require_weighable(run: Run, method: BlendMethod) -> None:
    if method == "weights" and not run.has_cv:
        raise UserError(f"Run {run.name} has no out-of-fold predictions to fit weights on. Use --method median.")


def _cross_fit(members: Sequence[Predictions], truth: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights for the test file, (members,), and for each row, (members, rows), fitted without that row's fold."""
    residuals = np.stack([member.pressure - truth for member in members])
    weighed = ~is_recovered(np.max([member.source for member in members], axis=0))
    by_fold = np.stack([fit_weights(residuals[:, weighed & (folds != fold)]) for fold in range(folds.max() + 1)])
    return fit_weights(residuals[:, weighed]), by_fold[folds].T


def fit_weights(residuals: np.ndarray) -> np.ndarray:
    """The weights, none negative and summing to 1, with the least MAE. `residuals` is (members, rows)."""
    from scipy.optimize import minimize  # slow to import

    count, rows = residuals.shape
    equal, sample = np.full(count, 1 / count), np.ascontiguousarray(residuals[:, :: rows // FITTING_ROWS + 1])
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
