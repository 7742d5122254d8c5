"""Folders of simulated competition files, marked so that they are never taken for real ones."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ventilator.data.containers import find_table
from ventilator.data.tables import MAX_ROWS, open_csv_writer
from ventilator.errors import UserError
from ventilator.files import lock_folder, read_json, write_json
from ventilator.simulation.conditions import STEPS
from ventilator.simulation.rough_lung import simulate_breaths
from ventilator.threads import Advance, ignore_progress

MARKER = "simulated.json"
STEMS = ("test", "sample_submission", "test_answers", "train")  # a folder that has the last is complete
CHUNK = 8192  # breaths
# The breath ids mark the files themselves, wherever they are copied. The competition's end at 125,749.
HAND_MADE_IDS = range(7_100_000, 9_600_000)
LEARNED_IDS = range(9_600_000, 12_100_000)

Simulator = Callable[[int, np.random.Generator], dict[str, np.ndarray]]


def has_marker(folder: Path) -> bool:
    return (folder / MARKER).exists()


def is_listed(path: Path) -> bool:
    """Whether the marker beside this file says that it was simulated. Real files may have been unpacked over it."""
    sizes = read_json(path.parent / MARKER).get("bytes", {}) if has_marker(path.parent) else {}
    return path.name in sizes and sizes[path.name] == path.stat().st_size


def has_ids(breath_id: np.ndarray, ids: range) -> bool:
    return int(breath_id.min()) in ids and int(breath_id.max()) in ids


def write_simulated(
    folder: Path,
    train_count: int,
    test_count: int,
    seed: int,
    advance: Advance = ignore_progress,
    learned: Simulator | None = None,
) -> None:
    if not 1 <= min(train_count, test_count) <= max(train_count, test_count) <= MAX_ROWS // STEPS or seed < 0:
        raise UserError(f"Simulate 1 to {MAX_ROWS // STEPS:,} breaths a file, with a seed of 0 or more.")
    simulate = learned or simulate_breaths
    random = np.random.default_rng(seed)
    breath_ids = (LEARNED_IDS if learned else HAND_MADE_IDS).start + random.permutation(train_count + test_count)

    def simulate_chunks(ids: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
        for start in range(0, len(ids), CHUNK):
            chunk = ids[start : start + CHUNK]
            keys = {"id": start * STEPS + 1 + np.arange(len(chunk) * STEPS), "breath_id": chunk.repeat(STEPS)}
            yield keys | {name: values.ravel() for name, values in simulate(len(chunk), random).items()}
            advance(len(chunk))

    _list_own_files(folder)
    staging = folder / ".simulating"
    with lock_folder(folder):
        try:
            _write_tables(staging, *(simulate_chunks(np.sort(ids)) for ids in np.split(breath_ids, [train_count])))
            for path in reversed(_list_own_files(folder)):
                path.unlink()
            sizes = {f"{stem}.csv": (staging / f"{stem}.csv").stat().st_size for stem in STEMS}
            recipe = {"train_breaths": train_count, "test_breaths": test_count, "seed": seed, "bytes": sizes}
            write_json(folder / MARKER, recipe)
            for name in sizes:
                (staging / name).rename(folder / name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _list_own_files(folder: Path) -> list[Path]:
    """The tables that an earlier simulation wrote here. Any other table is refused."""
    found = [path for stem in STEMS if (path := find_table(folder, stem))]
    for path in found:
        if not is_listed(path):
            raise UserError(f"{path} was not simulated, so it is left alone. Choose another --out.")
    return found


def _write_tables(folder: Path, train: Iterator[dict[str, np.ndarray]], test: Iterator[dict[str, np.ndarray]]) -> None:
    with (
        open_csv_writer(folder / "test.csv") as write_test,
        open_csv_writer(folder / "test_answers.csv") as write_answers,
        open_csv_writer(folder / "sample_submission.csv") as write_sample,
    ):
        for columns in test:
            write_answers({"id": columns["id"], "pressure": columns.pop("pressure")})
            write_sample({"id": columns["id"], "pressure": np.zeros_like(columns["id"])})
            write_test(columns)
    with open_csv_writer(folder / "train.csv") as write_train:
        for columns in train:
            write_train(columns)
