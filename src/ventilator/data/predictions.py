"""Predictions by id, for scored rows only: stored raw, and turned into a submission."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path

import numpy as np
import pyarrow.parquet

from ventilator.data.breaths import Breaths
from ventilator.data.grid import snap_to_grid, to_pressure
from ventilator.data.tables import write_parquet
from ventilator.errors import UserError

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
    network_error: np.ndarray  # what the network expects to miss by; NaN if it cannot say
    expected_error: np.ndarray  # likewise for `pressure`

    @staticmethod
    def from_network(ids: np.ndarray, pressure: np.ndarray, error: np.ndarray, on_grid: bool) -> "Predictions":
        source = np.full(len(ids), Source.NETWORK, np.int8)
        return Predictions(ids, pressure, pressure, source, np.full(len(ids), on_grid), error, error)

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
        return replace(
            self, pressure=self.network, source=np.zeros_like(self.source), expected_error=self.network_error
        )

    def finish(self) -> np.ndarray:
        """The pressures as submitted and scored."""
        return np.where(self.on_grid, snap_to_grid(self.pressure), self.pressure).round(DECIMALS)

    def save(self, path: Path) -> None:
        write_parquet(path, vars(self))

    @staticmethod
    def load(path: Path) -> "Predictions":
        with pyarrow.parquet.ParquetFile(path) as file:
            table = file.read()
        unknown = np.full(len(table), np.nan, np.float32)  # format 1 has no expected errors
        columns = {name: table[name].to_numpy() for name in table.column_names}
        return Predictions(**{"network_error": unknown, "expected_error": unknown} | columns)


def concatenate(parts: Sequence[Predictions]) -> Predictions:
    return Predictions(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def make_submission(breaths: Breaths, predictions: Predictions) -> dict[str, np.ndarray]:
    """`id` and `pressure` for every row, by id. Rows with `u_out == 1` get the resting pressure."""
    predictions = predictions.align(breaths.id[breaths.scored_rows])
    if not np.isfinite(predictions.pressure).all():
        raise UserError("A model predicts values that are not finite. Start a new run with a lower --learning-rate.")
    pressure = np.full(len(breaths.id), round(RESTING_PRESSURE, DECIMALS))
    pressure[breaths.scored_rows] = predictions.finish()
    order = np.argsort(breaths.id, kind="stable")
    return {"id": breaths.id[order], "pressure": pressure[order]}
