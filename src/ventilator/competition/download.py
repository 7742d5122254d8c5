"""Fetching the competition's files without ever replacing one."""

import filecmp
import shutil
import zipfile
from pathlib import Path

from ventilator.competition.client import connect
from ventilator.data.containers import ZIP_ERRORS, find_table
from ventilator.errors import UserError
from ventilator.files import lock_folder
from ventilator.simulation.marked_files import has_marker

FILES = ("sample_submission.csv", "test.csv", "train.csv")


def download_files(folder: Path, timeout: float) -> list[str]:
    """Returns the names of the files added."""
    if has_marker(folder):
        raise UserError(f"{folder} holds simulated data. Move them away, or choose another --input.")
    if all(find_table(folder, Path(name).stem) for name in FILES):
        return []
    staging = folder / ".download"
    with lock_folder(folder):
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            with connect(timeout) as client:
                client.download_archive(staging)
            _unpack(staging)
            return _move_in(staging, folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _unpack(staging: Path) -> None:
    """Only the files that we expect, by name. Reading a member to its end checks its CRC, which the client does not."""
    try:
        with zipfile.ZipFile(next(staging.glob("*.zip"))) as archive:
            for name in FILES:
                archive.extract(name, staging)
    except (StopIteration, KeyError, *ZIP_ERRORS) as error:
        raise UserError(
            f"The download is corrupt or incomplete ({error}). Nothing changed; repeat the command."
        ) from None


def _move_in(staging: Path, folder: Path) -> list[str]:
    present = {name: find_table(folder, Path(name).stem) for name in FILES}
    for name, path in present.items():
        if path and not filecmp.cmp(path, staging / name, shallow=False):
            raise UserError(
                f"{path} differs from Kaggle's {name}, so nothing changed. Move it, or use another --input."
            )
    added = [name for name, path in present.items() if not path]
    for name in added:
        (staging / name).rename(folder / name)
    return added
