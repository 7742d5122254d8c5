"""The Python interface: load a run, and predict from a DataFrame."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ventilator.data.breaths import INPUT_COLUMNS, make_breaths
from ventilator.data.tables import make_table, match_columns
from ventilator.runs.folder import Run
from ventilator.runs.predicting import Ensemble
from ventilator.runs.predictions import make_submission
from ventilator.training.devices import choose_device

SOURCE = "The DataFrame"


class LoadedRun:
    def __init__(self, folder: str | Path, device: str = "auto", recover: bool = True) -> None:
        self._run = Run(Path(folder))
        self._ensemble = Ensemble(self._run, choose_device(device), recover)

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json. Stale metrics raise UserError."""
        return self._run.require_current()

    def predict(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`id` and `pressure`, with the rows and index of `frame`."""
        cells = {}
        for name, position in match_columns(SOURCE, list(map(str, frame.columns)), INPUT_COLUMNS).items():
            column = frame.iloc[:, position]
            cells[name] = pa.chunked_array([pa.array(column.astype("string") if column.dtype == object else column)])
        table = make_table(SOURCE, cells, INPUT_COLUMNS, drop_empty_rows=False)
        breaths = make_breaths(table)
        self._run.data.require_seen(breaths, SOURCE)
        submission, ids = make_submission(breaths, self._ensemble.predict(breaths)), table.get_integers("id")
        pressure = submission["pressure"][np.searchsorted(submission["id"], ids)]
        return pd.DataFrame({"id": ids, "pressure": pressure}, index=frame.index)
