"""Breaths as flat arrays, checked and in order, and as padded windows."""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np

from ventilator.data.tables import Table, read_table
from ventilator.errors import UserError
from ventilator.files import digest_parts

INPUT_COLUMNS = ("id", "breath_id", "R", "C", "time_step", "u_in", "u_out")
MAX_STEPS = 1000
MIN_WINDOW = 32
WHOLE_BREATH = 80  # steps
PRESSURE_LIMITS = (-50, 200)  # cmH2O; beyond them lie codes for a missing value, such as -9999
USUAL_DT = 0.033  # s


@dataclass(frozen=True)
class Breaths:
    """Rows sorted by breath and time. Breath `b` owns the rows `starts[b]:starts[b + 1]`."""

    breath_id: np.ndarray  # (breaths,), like R and C
    R: np.ndarray
    C: np.ndarray
    starts: np.ndarray  # (breaths + 1,)
    id: np.ndarray  # (rows,), like all below
    time_step: np.ndarray
    u_in: np.ndarray
    u_out: np.ndarray
    pressure: np.ndarray  # empty without labels

    def __len__(self) -> int:
        return len(self.breath_id)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def scored_rows(self) -> np.ndarray:
        return np.flatnonzero(self.u_out == 0)

    @cached_property
    def scored_lengths(self) -> np.ndarray:
        """Steps up to each breath's last scored one."""
        last = np.append(-1, self.scored_rows)[np.searchsorted(self.scored_rows, self.starts[1:])]
        return (last + 1 - self.starts[:-1]).clip(0)

    def find_owners(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, rows, side="right") - 1

    def locate(self, chosen: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Row numbers, (chosen, steps), with a short breath's last row repeated, and which of them are real."""
        step, lengths = np.arange(steps), self.lengths[chosen, None]
        return self.starts[chosen, None] + np.minimum(step, lengths - 1), step < lengths

    def locate_scored(self, chosen: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        rows, real = self.locate(chosen, steps)
        return rows, real & (self.u_out[rows] == 0)

    def cut_labels(self, chosen: np.ndarray, steps: int) -> np.ndarray:
        """(chosen, steps): the pressure of the scored rows, and NaN elsewhere."""
        rows, scored = self.locate_scored(chosen, steps)
        return np.where(scored, self.pressure[rows], np.nan).astype(np.float32)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def compute_digest(self) -> str:
        """The same for the same numbers, however the file was saved."""
        return digest_parts(*self.to_arrays().values())


def read_breaths(path: Path, labelled: bool) -> Breaths:
    """Unless `labelled`, a pressure column is not even parsed."""
    return make_breaths(read_table(path, (*INPUT_COLUMNS, "pressure") if labelled else INPUT_COLUMNS))


def make_breaths(table: Table) -> Breaths:
    columns = table.columns
    _check_values(table)
    breath_id, time = table.get_integers("breath_id"), columns["time_step"]
    order: np.ndarray | slice = slice(None)
    next_breath = breath_id[1:] > breath_id[:-1]
    next_step = (breath_id[1:] == breath_id[:-1]) & (time[1:] > time[:-1])
    if not (next_breath | next_step).all():
        order = np.lexsort((time, breath_id))
    breath_id, time = breath_id[order], time[order]
    same_breath = breath_id[1:] == breath_id[:-1]

    def forbid_within_breath(column: str, faulty: np.ndarray, problem: str) -> None:
        if (faulty := faulty & same_breath).any():
            place = int(faulty.argmax()) + 1
            raise table.blame(column, int(np.arange(len(time))[order][place]), f"{problem} breath {breath_id[place]}")

    forbid_within_breath("time_step", time[1:] == time[:-1], "the time occurs twice in")
    resistance, compliance = columns["R"][order], columns["C"][order]
    forbid_within_breath("R", resistance[1:] != resistance[:-1], "the value changes within")
    forbid_within_breath("C", compliance[1:] != compliance[:-1], "the value changes within")
    firsts = np.append(0, np.flatnonzero(~same_breath) + 1)
    breaths = Breaths(
        breath_id=breath_id[firsts],
        R=resistance[firsts],
        C=compliance[firsts],
        starts=np.append(firsts, len(time)),
        id=table.get_integers("id")[order],
        time_step=time,
        u_in=columns["u_in"][order],
        u_out=columns["u_out"][order].astype(np.int8),
        pressure=columns["pressure"][order] if "pressure" in columns else np.empty(0),
    )
    if (longest := breaths.lengths.max()) > MAX_STEPS:
        culprit = breaths.breath_id[breaths.lengths.argmax()]
        raise UserError(f"{table.source}: breath {culprit} has {longest:,} rows; the limit is {MAX_STEPS:,}.")
    return breaths


def _check_values(table: Table) -> None:
    columns = table.columns
    problems = []
    if "u_out" in columns and (odd := (columns["u_out"] != 0) & (columns["u_out"] != 1)).any():
        row = int(odd.argmax())
        problems.append(
            f"column u_out holds values other than 0 and 1 ({columns['u_out'][row]:g} in data row {row + 1})"
        )
    table.require_complete(*problems)
    table.require_unique("id")
    table.require("u_in", (columns["u_in"] > -1e-6) & (columns["u_in"] < 100 + 1e-6), "is outside 0 to 100")
    table.require("time_step", (columns["time_step"] > -1e-6) & (columns["time_step"] <= 100), "is outside 0 to 100 s")
    if "pressure" in columns:
        require_pressures(table)
    for name in ("R", "C"):
        table.require(name, (columns[name] >= 0.001) & (columns[name] <= 1000), "is outside 0.001 to 1000")


def require_pressures(table: Table, column: str = "pressure") -> None:
    lowest, highest = PRESSURE_LIMITS
    values = table.columns[column]
    table.require(column, (values >= lowest) & (values <= highest), f"is outside {lowest} to {highest} cmH2O")


def describe_odd_lengths(breaths: Breaths) -> str | None:
    """A notice when a few breaths differ from the rest, as when a file was cut short."""
    counts = np.bincount(breaths.lengths)
    usual = np.flatnonzero(counts == counts.max())[-1]  # in a tie, the shorter breath is the one that was cut
    odd = np.flatnonzero(breaths.lengths != usual)
    if not len(odd):
        return None
    first = f"breath {breaths.breath_id[odd[0]]} has {breaths.lengths[odd[0]]} rows"
    if len(odd) == 1:
        return f"{first} where the others have {usual}"
    return f"{len(odd):,} of {len(breaths):,} breaths do not have the usual {usual} rows ({first})"


def choose_window(breaths: Breaths, all_steps: bool) -> int:
    """Reaches the longest breath, outliers apart: every breath is padded to it, so one must not cost them all."""
    lengths = breaths.lengths if all_steps else breaths.scored_lengths
    ordinary = lengths[lengths <= max(WHOLE_BREATH, 2 * np.median(lengths))]
    return max(MIN_WINDOW, int(ordinary.max()))
