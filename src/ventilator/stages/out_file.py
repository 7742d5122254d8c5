"""The file that `--out` names. It replaces nothing but an earlier result of the same kind."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow.parquet

from ventilator.data.containers import find_table, split_archive
from ventilator.data.tables import write_csv, write_parquet
from ventilator.errors import UserError
from ventilator.runs.folder import find_enclosing_run
from ventilator.simulation.marked_files import STEMS


def require_safe_output(out: Path, source: Path, columns: Sequence[str] = ("id", "pressure")) -> None:
    if _is_stream(out):
        return
    path = out.resolve()
    if path.is_dir():
        raise UserError(f"--out {out} is a folder. Name a file.")
    if path.exists() and path.samefile(split_archive(source)[0]):
        raise UserError(f"--out {out} is the input file. Choose another.")
    if path.name.split(".")[0] in STEMS and find_table(path.parent, "train"):
        raise UserError(f"--out {out} has the name of an input file, and lies among them. Choose another.")
    if path.name == "submission.csv" and (run := find_enclosing_run(path)):
        raise UserError(f"--out {out} belongs to the run in {run}. Choose another.")
    if path.exists() and path.stat().st_size and _read_header(path) != list(columns):
        raise UserError(f"--out {out} holds something else than such a result. Delete it, or choose another.")


def write_output(out: Path, columns: Mapping[str, np.ndarray]) -> None:
    """Through a link, and into a pipe or a device."""
    write = write_parquet if out.suffix.lower() == ".parquet" else write_csv
    if not _is_stream(out):
        write(out.resolve(), columns)
        return
    with tempfile.TemporaryDirectory() as folder:
        write(whole := Path(folder) / "table", columns)
        with whole.open("rb") as source, out.open("wb") as stream:
            shutil.copyfileobj(source, stream)


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


def _read_header(path: Path) -> list[str]:
    with suppress(pyarrow.ArrowException):
        return list(pyarrow.parquet.read_schema(path).names)
    with path.open("rb") as file:
        return file.readline(1000).decode(errors="replace").strip().split(",")
