"""Reading numeric columns by name from CSV, Parquet and Feather files, and writing tables."""

import codecs
import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from ventilator.data.containers import ZIP_ERRORS, check_size, load_stream, open_table
from ventilator.errors import UserError
from ventilator.files import write_atomically

MAX_ROWS = 100_000_000
HEADER_SEARCH_LINES = 50
FALLBACK_NAMES = {"fold": "kfold"}
SWITCH_WORDS = {"(?i)^false$": "0", "(?i)^true$": "1"}


@dataclass(frozen=True)
class Table:
    """Finite float64 columns, and enough about their source to point at a row."""

    source: str
    columns: dict[str, np.ndarray]
    missing: tuple[str, ...] = ()  # asked for and not found

    def blame(self, column: str, row: int, problem: str) -> UserError:
        return UserError(f"{self.source}, column {column}, data row {row + 1}: {problem}.")

    def require(self, column: str, valid: np.ndarray, rule: str) -> None:
        if not valid.all():
            row = int(valid.argmin())
            raise self.blame(column, row, f"{self.columns[column][row]:.15g} {rule}")

    def get_integers(self, column: str) -> np.ndarray:
        values = self.columns[column]
        self.require(column, (values == np.rint(values)) & (np.abs(values) < 2**53), "is not a whole number below 2^53")
        return values.astype(np.int64)

    def require_unique(self, column: str) -> None:
        values = self.columns[column]
        if not (values[1:] > values[:-1]).all():
            is_first = np.zeros(len(values), bool)
            is_first[np.unique(values, return_index=True)[1]] = True
            self.require(column, is_first, "is a duplicate")

    def require_complete(self, *other_problems: str) -> None:
        problems = [f"column {name} is missing" for name in self.missing] + list(other_problems)
        if problems:
            raise UserError(f"{self.source}: {'; '.join(problems)}.")


def read_table(path: Path, names: Sequence[str]) -> Table:
    try:
        with open_table(path) as file:
            start = file.read(8)
            if start.startswith(b"PAR1"):
                parquet = pyarrow.parquet.ParquetFile(file)
                check_size(str(path), parquet.metadata.num_rows, MAX_ROWS, "rows")
                return _read_arrow(str(path), parquet.schema_arrow, parquet.read, names)
            if start.startswith(b"ARROW1"):
                feather = pa.ipc.open_file(file)
                return _read_arrow(str(path), feather.schema, lambda kept: feather.read_all().select(kept), names)
            return _read_csv(file, path, names)
    except (pa.ArrowException, csv.Error, OSError, UnicodeError, json.JSONDecodeError, *ZIP_ERRORS) as error:
        if isinstance(error, MemoryError) or getattr(error, "filename", None):
            raise
        reason = re.sub(r"[^ -~]+", " ", str(error)[:300])  # it may quote the file's bytes
        raise UserError(f"{path} cannot be read: {reason}.") from error


def _read_arrow(source: str, schema: pa.Schema, read: Callable[[list[str]], pa.Table], names: Sequence[str]) -> Table:
    positions = match_columns(source, schema.names, names)
    cells = dict(zip(positions, read([schema.names[i] for i in positions.values()]).columns, strict=True))
    try:
        indexes = _list_range_indexes(schema, len(next(iter(cells.values()), ())))
    except (TypeError, AttributeError, KeyError, OverflowError):
        raise UserError(f"{source}: pandas' description of its index is damaged. Save it again.") from None
    for name, values in indexes.items() if cells else ():
        cells = dict.fromkeys(match_columns(source, [name], names), pa.chunked_array([values])) | cells
    return make_table(source, cells, names)


def _list_range_indexes(schema: pa.Schema, rows: int) -> dict[str, np.ndarray]:
    """pandas stores an index that is a range as three numbers, not as a column."""
    ranges = [index for index in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(index, dict)]
    return {str(index["name"]): index["start"] + index["step"] * np.arange(rows) for index in ranges}


def match_columns(source: str, header: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """Where each wanted name stands in the header, whatever its case."""
    cleaned = [_clean_name(cell) for cell in header]
    for name, fallback in FALLBACK_NAMES.items():
        cleaned = [name if cell == fallback and name not in cleaned else cell for cell in cleaned]
    for name in names:
        if cleaned.count(name.lower()) > 1:
            raise UserError(f"{source}: column {name} appears more than once.")
    return {name: cleaned.index(name.lower()) for name in names if name.lower() in cleaned}


def make_table(
    source: str,
    cells: Mapping[str, pa.ChunkedArray],
    names: Sequence[str],
    decimal: str = ".",
    drop_empty_rows: bool = True,
) -> Table:
    """Turn cells into numbers, drop rows with nothing in them, and refuse any other hole."""
    table = Table(source, {}, tuple(name for name in names if name not in cells))
    if not cells:
        table.require_complete()
    cells = {name: _parse_numbers(table, name, column, decimal) for name, column in cells.items()}
    if drop_empty_rows and all(column.null_count for column in cells.values()):
        filled = np.any([column.is_valid().to_numpy() for column in cells.values()], axis=0)
        cells = {name: column.filter(filled) for name, column in cells.items()}
    for name, column in cells.items():
        check_size(source, len(column), MAX_ROWS, "rows")
        if not len(column):
            raise UserError(f"{source} has no data rows.")
        if column.null_count:
            raise table.blame(name, pc.index(column.is_null(), True).as_py(), "the cell is empty or not a number")
        table.columns[name] = _to_array(column)
        table.require(name, np.isfinite(table.columns[name]), "is not a finite number")
    return table


def _to_array(column: pa.ChunkedArray) -> np.ndarray:
    """Not `to_numpy`, which imports pandas."""
    return np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks])


@contextmanager
def open_csv_writer(path: Path) -> Iterator[Callable[[Mapping[str, np.ndarray]], None]]:
    """Yield a function that appends rows. The file appears under its name when the block ends."""
    options = pyarrow.csv.WriteOptions(include_header=False, batch_size=2**16)
    with write_atomically(path) as temporary, temporary.open("wb") as file:

        def append(columns: Mapping[str, np.ndarray]) -> None:
            if not file.tell():
                file.write(",".join(columns).encode() + b"\n")  # pyarrow would quote the names
            pyarrow.csv.write_csv(pa.table(dict(columns)), file, options)

        yield append


def write_csv(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    with open_csv_writer(path) as append:
        append(columns)


def write_parquet(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    with write_atomically(path) as temporary:
        pyarrow.parquet.write_table(pa.table(dict(columns)), temporary, use_dictionary=False)


def _clean_name(cell: str) -> str:
    return cell.strip().lower().replace(" ", "_")


def _find_header(file: pa.NativeFile, path: Path, names: Sequence[str]) -> tuple[int, list[str], str]:
    """The line that names most of the wanted columns: its number, its cells and its separator."""
    file.seek(0)
    text = io.StringIO(file.read(2**16).decode("utf-8-sig", errors="replace"), newline=None)
    lines = [line.rstrip("\n") for line in itertools.islice(text, HEADER_SEARCH_LINES)]
    wanted = {name.lower() for name in names}
    best_count, best = 0, None
    for number, line in enumerate(lines):
        try:
            separator = csv.Sniffer().sniff(line[:2000], delimiters=",;\t|").delimiter
        except csv.Error:  # a single column has no separator
            separator = ","
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if (count := len(wanted.intersection(map(_clean_name, cells)))) > best_count:
            best_count, best = count, (number, cells, separator)
    if best is None:
        first = next((line for line in lines if line.strip()), "")
        if "\ufffd" in first or not first.expandtabs().isprintable():
            raise UserError(f"{path} is neither UTF-8 text nor Parquet or Feather. Save it as one of those.")
        raise UserError(
            f"{path}: expected UTF-8 text with the columns {', '.join(names)}, but its first line is {first[:100]!r}."
        )
    return best


def _read_csv(file: pa.NativeFile, path: Path, names: Sequence[str]) -> Table:
    number, header, separator = _find_header(file, path, names)
    positions = match_columns(str(path), header, names)
    kept = [str(position) for position in positions.values()]
    decimal = "." if separator == "," else ","

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(f' \t"{separator}') else "skip"

    def parse(cell_type: pa.DataType, careful: bool) -> dict[str, pa.ChunkedArray]:
        stream = file.get_stream(0, file.size())  # its own, since a parse that failed may still be reading ahead
        cells = pyarrow.csv.read_csv(
            load_stream(codecs.EncodedFile(stream, "utf-8", errors="replace"), path) if careful else stream,
            pyarrow.csv.ReadOptions(
                skip_rows=number + 1,
                column_names=[str(i) for i in range(len(header))],
                use_threads=not careful,  # only a single thread knows the line number of a ragged row
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, invalid_row_handler=skip_if_blank if careful else None),
            pyarrow.csv.ConvertOptions(include_columns=kept, column_types=dict.fromkeys(kept, cell_type)),
        )
        return dict(zip(positions, cells.columns, strict=True))

    try:
        cells = parse(pa.float64(), careful=False)
    except pa.ArrowInvalid:  # decimal commas, or a fault to point at: both need the text
        cells = parse(pa.string(), careful=True)
    return make_table(str(path), cells, names, decimal)


def _parse_numbers(table: Table, name: str, column: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        text = pc.utf8_trim_whitespace(column)
        column = pc.if_else(pc.equal(text, ""), None, pc.replace_substring(text, decimal, "."))
        for word, digit in SWITCH_WORDS.items() if name == "u_out" else ():
            column = pc.replace_substring_regex(column, word, digit)
        is_number = pc.match_substring_regex(column, r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$")
        if (row := pc.index(is_number, False).as_py()) >= 0:
            raise table.blame(name, row, f"{text[row].as_py()[:40]!r} is not a number")
    try:
        return column.cast(pa.float64(), safe=False)
    except pa.ArrowNotImplementedError:
        raise UserError(f"{table.source}, column {name}: holds {column.type}, not numbers.") from None
