"""Each run's record of what it sent to Kaggle, and the scores that came back."""

from dataclasses import asdict, dataclass
from pathlib import Path

from ventilator.files import read_json, write_json
from ventilator.runs.folder import LEDGER, Run


@dataclass(frozen=True)
class Attempt:
    digest: str  # of submission.csv
    date: str
    cv_mae: float | None
    ref: int | None = None  # None: it was being sent, and whether it arrived is unknown
    state: str = "sending"
    public_score: str = ""
    private_score: str = ""
    error: str = ""


def read_ledger(folder: Path) -> list[Attempt]:
    return [Attempt(**entry) for entry in read_json(folder / LEDGER)] if (folder / LEDGER).exists() else []


def write_ledger(folder: Path, entries: list[Attempt]) -> None:
    write_json(folder / LEDGER, [asdict(entry) for entry in entries])


def record(folder: Path, entry: Attempt) -> Attempt:
    """Add the entry, in place of its own earlier states."""
    others = [old for old in read_ledger(folder) if (old.digest, old.date) != (entry.digest, entry.date)]
    write_ledger(folder, [*others, entry])
    return entry


def find_score(run: Run) -> str | None:
    """Public and private, for the run's present submission only."""
    digest = run.read_metrics()["files"][run.submission_path.name]
    scored = [entry for entry in read_ledger(run.folder) if entry.digest == digest and entry.state == "complete"]
    return f"{scored[-1].public_score or '-'} / {scored[-1].private_score or '-'}" if scored else None
