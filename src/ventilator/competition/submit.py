"""Sending a submission once, and fetching its score."""

import tempfile
import time
import zipfile
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

from ventilator.competition.client import Refusal, connect
from ventilator.competition.ledger import Attempt, read_ledger, record, write_ledger
from ventilator.data.tables import read_table
from ventilator.errors import UserError
from ventilator.runs.dataset import Dataset, require_same_ids
from ventilator.runs.folder import Run, list_runs
from ventilator.runs.status import require_current

FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.5, 15.0
MAX_FAILED_POLLS = 3


def check_submission(run: Run, data: Dataset) -> Attempt:
    """Everything that can be checked without Kaggle. Returns the entry that sending it would start from."""
    if run.data.simulated or data.record.simulated:
        raise UserError(
            f"Run {run.name} was made from simulated data, so it is not sent. Run `download` first. "
            "(Simulated files are known by their breath ids, or by a simulated.json beside them.)"
        )
    metrics = require_current(run)
    table = read_table(run.submission_path, ("id", "pressure"))
    require_same_ids(table.get_integers("id"), table.source, data.test.id, str(data.test_file.path))
    data.require_sample_ids()
    digest, cv = metrics["files"][run.submission_path.name], metrics["cv"]
    return Attempt(digest, datetime.now(UTC).isoformat(), cv and cv["mae"])


def find_earlier(run: Run, digest: str) -> Attempt | None:
    """The latest attempt to send these bytes, by any run in the same outputs folder."""
    entries = [entry for folder in list_runs(run.folder.parent) for entry in read_ledger(folder)]
    same = [entry for entry in entries if entry.digest == digest]
    return max(same, key=lambda entry: (entry.date, entry.state == "complete"), default=None)


def trace_lost(earlier: Attempt, timeout: float) -> Attempt | None:
    """Ask Kaggle whether an attempt that broke off arrived after all."""
    with connect(timeout) as client:
        ref = client.find_submission(earlier.digest)
    return replace(earlier, ref=ref, state="pending") if ref else None


def send(run: Run, entry: Attempt, message: str, timeout: float) -> Attempt:
    """Never retried: a repeat would spend the daily quota."""
    before = read_ledger(run.folder)
    try:
        with connect(timeout) as client, tempfile.TemporaryDirectory() as folder:
            if client.has_spent_quota():
                raise UserError(
                    "Kaggle's quota allows no more submissions today. Repeat the command after midnight UTC."
                )
            archive_path = Path(folder) / "submission.zip"
            with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
                archive.write(run.submission_path, run.submission_path.name)
            record(run.folder, entry)  # first, in case we never hear back
            ref = client.submit(archive_path, f"{message} [{entry.digest}]")
    except Refusal:
        write_ledger(run.folder, before)
        raise
    return record(run.folder, replace(entry, ref=ref, state="pending"))


def wait_for_score(run: Run, entry: Attempt, seconds: float, timeout: float) -> Attempt:
    deadline, pause, failures = time.monotonic() + seconds, FIRST_POLL_SECONDS, 0
    while entry.state == "pending" and entry.ref:
        try:
            with connect(timeout) as client:
                entry, failures = replace(entry, **asdict(client.read_status(entry.ref))), 0
        except UserError as error:  # a new submission can be unknown for a moment, and reads are safe to repeat
            if (failures := failures + 1) == MAX_FAILED_POLLS:
                raise UserError(f"Submission {entry.ref} was sent, but its score could not be read. {error}") from None
        if entry.state != "pending" or time.monotonic() + pause > deadline:
            break
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_POLL_SECONDS)
    return record(run.folder, entry)
