"""Folders of simulated competition files, marked so that they are never taken for real ones."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ventilator.data.tables import MAX_ROWS, find_table, open_csv_writer
from ventilator.errors import UserError
from ventilator.files import lock_folder, read_json, write_json
from ventilator.rig.simulator import STEPS, simulate_breaths
from ventilator.threads import Advance, ignore_progress

MARKER = "simulated.json"
STEMS = ("train", "test", "sample_submission", "test_answers")
CHUNK = 8192  # breaths


def is_simulated(folder: Path) -> bool:
    return (folder / MARKER).exists()


def _was_written_here(path: Path) -> bool:
    """Real files may have been unpacked over simulated ones. An unfinished simulation has recorded no sizes yet."""
    if not is_simulated(path.parent):
        return False
    sizes = read_json(path.parent / MARKER).get("bytes")
    return sizes is None or sizes.get(path.name) == path.stat().st_size


def write_simulated(
    folder: Path, train_count: int, test_count: int, seed: int, advance: Advance = ignore_progress
) -> None:
    if not 1 <= min(train_count, test_count) <= max(train_count, test_count) <= MAX_ROWS // STEPS or seed < 0:
        raise UserError(f"Simulate 1 to {MAX_ROWS // STEPS:,} breaths a file, with a seed of 0 or more.")
    for stem in STEMS:
        if (found := find_table(folder, stem)) and not _was_written_here(found):
            raise UserError(f"{found} was not simulated, so it is left alone. Choose another --out.")
    random = np.random.default_rng(seed)
    breath_ids = random.permutation(train_count + test_count)

    def simulate_chunks(ids: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
        for start in range(0, len(ids), CHUNK):
            chunk = ids[start : start + CHUNK]
            keys = {"id": start * STEPS + 1 + np.arange(len(chunk) * STEPS), "breath_id": chunk.repeat(STEPS)}
            yield keys | {name: values.ravel() for name, values in simulate_breaths(len(chunk), random).items()}
            advance(len(chunk))

    with lock_folder(folder):
        recipe = {"train_breaths": train_count, "test_breaths": test_count, "seed": seed}
        write_json(folder / MARKER, recipe)
        # train.csv goes first and returns last: a folder that has it is complete.
        (folder / "train.csv").unlink(missing_ok=True)
        with (
            open_csv_writer(folder / "test.csv") as write_test,
            open_csv_writer(folder / "test_answers.csv") as write_answers,
            open_csv_writer(folder / "sample_submission.csv") as write_sample,
        ):
            for columns in simulate_chunks(np.sort(breath_ids[train_count:])):
                write_answers({"id": columns["id"], "pressure": columns.pop("pressure")})
                write_sample({"id": columns["id"], "pressure": np.zeros_like(columns["id"])})
                write_test(columns)
        with open_csv_writer(folder / "train.csv") as write_train:
            for columns in simulate_chunks(np.sort(breath_ids[:train_count])):
                write_train(columns)
        sizes = {f"{stem}.csv": (folder / f"{stem}.csv").stat().st_size for stem in STEMS}
        write_json(folder / MARKER, recipe | {"bytes": sizes})
