"""Predictions by id, for scored rows only: stored raw, combined, and turned into a submission."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ventilator.data.breaths import Breaths
from ventilator.data.grid import snap_to_grid, to_pressure
from ventilator.errors import UserError
from ventilator.files import write_atomically

Method = Literal["median", "mean"]
RESTING_PRESSURE = float(to_pressure(np.array(115)))  # 6.19 cmH2O, the usual pressure between breaths
DECIMALS = 10


class Source(IntEnum):
    """How a row was predicted, from least to most sure."""

    NETWORK = 0
    GAP_FILLER = 1
    RECOVERED_WITH_MODEL = 2
    RECOVERED = 3


def is_recovered(source: np.ndarray) -> np.ndarray:
    return source >= Source.RECOVERED_WITH_MODEL


@dataclass(frozen=True)
class Predictions:
    id: np.ndarray
    network: np.ndarray  # the plain network alone
    pressure: np.ndarray  # the best that the run has
    source: np.ndarray
    on_grid: np.ndarray  # whether the model's training labels lay on the grid

    def select(self, rows: np.ndarray) -> "Predictions":
        return Predictions(*(column[rows] for column in vars(self).values()))

    def align(self, ids: np.ndarray) -> "Predictions":
        """Join on the ids: positions are never trusted."""
        if np.array_equal(self.id, ids):
            return self
        order = np.argsort(self.id, kind="stable")
        places = np.searchsorted(self.id, ids, sorter=order)
        if (places == len(order)).any() or not np.array_equal(self.id[order[places]], ids):
            raise UserError("The stored predictions lack some of the data's ids. Train the run again with --force.")
        return self.select(order[places])

    def drop_recovery(self) -> "Predictions":
        return replace(self, pressure=self.network, source=np.zeros_like(self.source))

    def finish(self) -> np.ndarray:
        """The pressures as submitted and scored."""
        return np.where(self.on_grid, snap_to_grid(self.pressure), self.pressure).round(DECIMALS)

    def save(self, path: Path) -> None:
        with write_atomically(path) as temporary:
            pyarrow.parquet.write_table(pa.table(vars(self)), temporary, use_dictionary=False)

    @staticmethod
    def load(path: Path) -> "Predictions":
        with pyarrow.parquet.ParquetFile(path) as file:
            table = file.read()
        return Predictions(*(table[field.name].to_numpy() for field in fields(Predictions)))


def concatenate(parts: Sequence[Predictions]) -> Predictions:
    return Predictions(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def combine(members: Sequence[Predictions], method: Method, weights: np.ndarray | None = None) -> Predictions:
    """Average the members row by row, or weigh them, (members,) or (members, rows). A recovered value overrules."""
    if len(members) == 1:
        return members[0]
    members = [member.align(members[0].id) for member in members]

    def average(values: np.ndarray) -> np.ndarray:
        if weights is not None:
            return np.asarray((values * weights.reshape(len(values), -1)).sum(axis=0), np.float32)
        return np.asarray(np.median(values, axis=0) if method == "median" else values.mean(axis=0))

    pressures, sources = np.stack([m.pressure for m in members]), np.stack([m.source for m in members])
    recovered = is_recovered(sources)
    highest = np.where(recovered, pressures, -np.inf).max(axis=0)
    # Members' flukes would add up, so a row on which they differ does not count as recovered.
    agreed = np.where(recovered, pressures, np.inf).min(axis=0) == highest
    pressure = np.where(agreed, highest, average(pressures))
    source = np.where(agreed, sources.max(axis=0), sources.max(axis=0).clip(max=np.int8(Source.GAP_FILLER)))
    network, on_grid = average(np.stack([m.network for m in members])), np.all([m.on_grid for m in members], axis=0)
    return Predictions(members[0].id, network, pressure, source, on_grid)


def make_submission(breaths: Breaths, predictions: Predictions) -> dict[str, np.ndarray]:
    """`id` and `pressure` for every row, by id. Rows with `u_out == 1` get the resting pressure."""
    predictions = predictions.align(breaths.id[breaths.scored_rows])
    if not np.isfinite(predictions.pressure).all():
        raise UserError("A model predicts values that are not finite. Start a new run with a lower --learning-rate.")
    pressure = np.full(len(breaths.id), round(RESTING_PRESSURE, DECIMALS))
    pressure[breaths.scored_rows] = predictions.finish()
    order = np.argsort(breaths.id, kind="stable")
    return {"id": breaths.id[order], "pressure": pressure[order]}
