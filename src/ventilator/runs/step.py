"""A step's record: what it was made from, and the files that it made."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ventilator.errors import UserError
from ventilator.files import digest_file, read_json, write_json

Record = dict[str, Any]


@dataclass(frozen=True)
class Step:
    """It is finished while its record names these inputs, and the files beside it are as it left them."""

    path: Path  # of the record
    inputs: dict[str, Any]
    digest: Callable[[Path], str] = digest_file

    def read(self) -> Record | None:
        """None if the step is missing, damaged, unfinished or made from something else."""
        try:
            record: Record = read_json(self.path)
            # An input that a record does not name did not exist in the release that wrote it.
            if any(record.get(name, value) != value for name, value in self.inputs.items()):
                return None
            whole = all(self.digest(self.path.parent / name) == digest for name, digest in record["files"].items())
        except (FileNotFoundError, UserError, KeyError, AttributeError):
            return None
        return record if whole else None

    def write(self, files: Iterable[str], durable: bool = True, **notes: Any) -> Record:
        """Call it last."""
        record = {"files": {name: self.digest(self.path.parent / name) for name in files}, **self.inputs, **notes}
        write_json(self.path, record, durable)
        return record
