"""How close simulated breaths are to real ones, per lung: those of a run's learned lungs, and of the hand-made one.

python benchmarks/likeness.py ROOT RUN     for a run that was trained on the real breaths
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import find_real_data, print_row, time_command

from ventilator.data.breaths import read_breaths
from ventilator.recovery.recover import recover_pressures

STEPS = 30  # most of the real breaths have no more
SIZES = ("--train-breaths", 20_000, "--test-breaths", 1)


def describe(folder: Path) -> pd.DataFrame:
    breaths = read_breaths(folder / "train.csv", labelled=True)
    every = np.arange(len(breaths))
    rows, scored = breaths.locate_scored(every, STEPS)
    scored[:, 0] = False  # it has no change, and is recovered only in breaths of full length
    columns = {
        "lung": np.array([f"R={r:02g} C={c:g}" for r, c in zip(breaths.R, breaths.C, strict=True)])[:, None],
        "Mean pressure": breaths.pressure[rows],
        "Mean step": np.abs(np.diff(breaths.pressure[rows], prepend=0)),
        "Mean `u_in`": breaths.u_in[rows],
        "`u_in` = 0, %": 100.0 * (breaths.u_in[rows] == 0),
        "Recovered, %": 100.0 * (recover_pressures(breaths, every).level[:, :STEPS] >= 0),
    }
    table = pd.DataFrame({name: np.broadcast_to(values, rows.shape)[scored] for name, values in columns.items()})
    return pd.concat([table.groupby("lung").mean(), table.assign(lung="All").groupby("lung").mean()])


def main(root: str, name: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        time_command("simulate", "--out", f"{scratch}/learned", "--root", root, "--like", name, *SIZES)
        time_command("simulate", "--out", f"{scratch}/hand", *SIZES)
        tables = [describe(folder) for folder in (find_real_data(), Path(scratch, "learned"), Path(scratch, "hand"))]
    print_row("Real / learned / hand-made", *tables[0])
    for lung in tables[0].index:
        print_row(lung, *(" / ".join(f"{table.loc[lung, column]:.3g}" for table in tables) for column in tables[0]))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
