"""Breaths from a DataFrame, and pressures back into one."""

import numpy as np
import pandas as pd
import pyarrow as pa

from ventilator.data.breaths import INPUT_COLUMNS, Breaths, make_breaths
from ventilator.data.tables import make_table, match_columns
from ventilator.recovery.recover import tabulate_recovered

SOURCE = "The DataFrame"


def read_frame(frame: pd.DataFrame) -> tuple[Breaths, np.ndarray]:
    """The breaths, and each row's id."""
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame])
    cells = {}
    for name, position in match_columns(SOURCE, list(map(str, frame.columns)), INPUT_COLUMNS).items():
        column = frame.iloc[:, position]
        cells[name] = pa.chunked_array([pa.array(column.astype("string") if column.dtype == object else column)])
    table = make_table(SOURCE, cells, INPUT_COLUMNS, drop_empty_rows=False)
    return make_breaths(table), table.get_integers("id")


def answer_frame(frame: pd.DataFrame, ids: np.ndarray, found: dict[str, np.ndarray]) -> pd.DataFrame:
    """Those rows of `frame` that have a pressure in `found`, which is sorted by id."""
    has_answer = np.isin(ids, found["id"])
    pressure = found["pressure"][np.searchsorted(found["id"], ids[has_answer])]
    return pd.DataFrame({"id": ids[has_answer], "pressure": pressure}, index=frame.index[has_answer])


def recover_frame(frame: pd.DataFrame) -> pd.DataFrame:
    breaths, ids = read_frame(frame)
    return answer_frame(frame, ids, tabulate_recovered(breaths))
