"""An input folder's training and test breaths, and what is cached about them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from ventilator.data.breaths import Breaths
from ventilator.data.containers import find_table, locate_tables
from ventilator.data.features import CHUNK, compute_features, name_features, probe_features
from ventilator.data.scale import explain_other_scale, measure_scale
from ventilator.data.tables import read_table
from ventilator.errors import UserError
from ventilator.files import digest_parts
from ventilator.fingerprints import fingerprint
from ventilator.recovery.recover import Recovery, recover_pressures
from ventilator.runs.cache import CachedFile, drop_oldest, load_cached, load_or_make, open_array
from ventilator.simulation.marked_files import HAND_MADE_IDS, LEARNED_IDS, has_ids, has_marker, is_listed
from ventilator.threads import Advance, ignore_progress, keep_freed_memory, map_in_threads

KEPT_FEATURE_SETS = 2  # each takes 0.8 GB for the competition's files


@dataclass(frozen=True)
class DataRecord:
    """What a run remembers of its data."""

    input: str
    train_digest: str
    test_digest: str
    simulated: bool
    train_breaths: int
    test_breaths: int
    R: list[float]
    C: list[float]
    may_hold_real_labels: bool = False  # though simulated: a learned lung made it, or its training file is real
    u_in: dict[str, list[float]] = field(default_factory=dict)  # its scale

    def require_seen(self, breaths: Breaths, source: str) -> None:
        if reason := explain_other_scale(self.u_in, breaths):
            raise UserError(f"{source}, column u_in: it is not on the training data's scale. Here {reason}.")
        for name, values, seen in (("R", breaths.R, self.R), ("C", breaths.C, self.C)):
            if (unseen := ~np.isin(values, seen)).any():
                first = int(unseen.argmax())
                raise UserError(
                    f"{source}, column {name}, the row with id {breaths.id[breaths.starts[first]]}: the model never "
                    f"saw {name} = {values[first]:g}, only {', '.join(f'{value:g}' for value in seen[:20])}."
                )


class Dataset:
    """Where both files' breaths share an array, the training breaths come first."""

    def __init__(self, folder: Path, cache: Path) -> None:
        self.folder = folder
        self.cache = cache
        self.place = locate_tables(folder)
        train_path, test_path = (cast(Path, find_table(self.place, stem)) for stem in ("train", "test"))
        self.train_file, self.test_file = map_in_threads(
            lambda path: CachedFile(path, cache, labelled=path is train_path), (train_path, test_path), threads=2
        )
        self.train, self.test = self.train_file.breaths, self.test_file.breaths
        if self.test.u_out.all():
            raise UserError(f"{test_path}, column u_out: no row has u_out = 0, so there is nothing to predict.")

    def __len__(self) -> int:
        return len(self.train) + len(self.test)

    @cached_property
    def record(self) -> DataRecord:
        files = (self.train, self.test)
        has_mark = any(has_ids(file.breath_id, ids) for file in files for ids in (HAND_MADE_IDS, LEARNED_IDS))
        is_hand_made = has_ids(self.train.breath_id, HAND_MADE_IDS) or (
            not has_mark and is_listed(self.train_file.path)
        )
        return DataRecord(
            input=str(self.folder.resolve()),
            train_digest=self.train_file.digest,
            test_digest=self.test_file.digest,
            simulated=has_mark or has_marker(self.place),
            train_breaths=len(self.train),
            test_breaths=len(self.test),
            R=np.unique(self.train.R).tolist(),
            C=np.unique(self.train.C).tolist(),
            may_hold_real_labels=not is_hand_made,
            u_in=measure_scale(self.train),
        )

    def require_sample_ids(self) -> None:
        if path := find_table(self.place, "sample_submission"):
            table = read_table(path, ("id",))
            require_same_ids(table.get_integers("id"), str(path), self.test.id, str(self.test_file.path))

    def load_features(
        self, window: int, names: Sequence[str], threads: int = 1, advance: Advance = ignore_progress
    ) -> np.ndarray:
        probe = probe_features(names)
        folder = self.train_file.folder / f"features-{digest_parts(repr((window, tuple(names))))}"
        code = fingerprint("ventilator.data.features.compute_features", *name_features(names))

        def make() -> None:
            """Chunk by chunk to the disk: the whole array would take 0.8 GB for the competition's files."""
            keep_freed_memory()
            shape = (len(self), window, len(probe))
            with open_array(folder / "features.npy", shape, np.dtype(np.float32)) as write_rows:

                def fill(chunk: tuple[Breaths, np.ndarray, int]) -> None:
                    breaths, chosen, offset = chunk
                    write_rows(offset + int(chosen[0]), compute_features(breaths, chosen, window, names))
                    advance(len(chosen))

                map_in_threads(fill, self._list_chunks(), threads)

        inputs = {"train": self.train_file.digest, "test": self.test_file.digest, "code": code, "probe": probe}
        features = load_or_make(folder, inputs, ["features"], make)["features"]
        drop_oldest(folder.parent.glob("features-*"), KEPT_FEATURE_SETS)
        return features

    def load_recovery(self, which: str, threads: int = 1, advance: Advance = ignore_progress) -> Recovery:
        """Of the "train" or "test" file, without a model and blind: both go through it in the same way."""
        file = self.train_file if which == "train" else self.test_file

        def compute() -> dict[str, np.ndarray]:
            return vars(recover_pressures(file.breaths, np.arange(len(file.breaths)), None, threads, advance))

        inputs = {"data": file.digest, "code": fingerprint("ventilator.recovery.recover.recover_pressures")}
        names = [each.name for each in fields(Recovery)]
        return Recovery(**load_cached(file.folder / "recovery", inputs, names, compute))

    def _list_chunks(self) -> Iterator[tuple[Breaths, np.ndarray, int]]:
        for breaths, offset in ((self.train, 0), (self.test, len(self.train))):
            for start in range(0, len(breaths), CHUNK):
                yield breaths, np.arange(start, min(start + CHUNK, len(breaths))), offset


def require_same_ids(found: np.ndarray, source: str, expected: np.ndarray, expected_source: str) -> None:
    if np.array_equal(found, expected) or np.array_equal(np.sort(found), np.sort(expected)):
        return
    differing = np.setxor1d(found, expected)
    example = f"id {differing[0]} is in only one of them" if len(differing) else "an id is repeated"
    raise UserError(
        f"{source}, column id: its {len(found):,} ids are not the {len(expected):,} of {expected_source}; {example}."
    )
