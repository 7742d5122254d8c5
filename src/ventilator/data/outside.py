"""Reading somebody else's `id,pressure` predictions."""

from pathlib import Path

import numpy as np

from ventilator.data.breaths import PRESSURE_LIMITS, Breaths
from ventilator.data.tables import read_table
from ventilator.errors import UserError


def read_outside_predictions(path: Path, breaths: Breaths, described: str) -> np.ndarray:
    """A pressure for each row of `breaths`, 0 where unscored. The file has all their rows, or just the scored ones."""
    table = read_table(path, ("id", "pressure", "predicted"))
    column = "predicted" if "predicted" in table.columns else "pressure"  # in an export, `pressure` is the label
    for name in ("id", column):
        if name not in table.columns:
            raise UserError(f"{path}: column {name} is missing. Expected id, and pressure or predicted.")
    ids = table.get_integers("id")
    table.require_unique("id")
    order = np.argsort(breaths.id, kind="stable")
    rows = order[np.searchsorted(breaths.id, ids, sorter=order).clip(max=len(order) - 1)]
    table.require("id", breaths.id[rows] == ids, f"is not an id of {described}")
    scored = breaths.u_out[rows] == 0
    is_missing = breaths.u_out == 0 if scored.all() else np.ones(len(breaths.id), bool)
    is_missing[rows] = False
    if is_missing.any():
        raise UserError(f"{path} lacks {is_missing.sum():,} ids of {described}, such as {breaths.id[is_missing][0]}.")

    values, (lowest, highest) = table.columns[column], PRESSURE_LIMITS
    table.require(column, ~scored | ((values >= lowest) & (values <= highest)), f"is outside {lowest} to {highest}")
    if len(breaths.pressure) and np.allclose(values[scored], breaths.pressure[rows[scored]], rtol=0, atol=1e-3):
        raise UserError(f"{path}, column {column}: these are the labels. Call the predictions' column `predicted`.")
    given = np.zeros(len(breaths.id), np.float32)
    given[rows[scored]] = values[scored]
    return given
