"""GroupKFold splits by breath, and the files that store them."""

from pathlib import Path

import numpy as np

from ventilator.data.tables import read_table, write_csv
from ventilator.errors import UserError
from ventilator.files import digest_parts


def split_breaths(breath_id: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each breath's fold."""
    from sklearn.model_selection import GroupKFold  # takes a second, and stored folds do not need it

    folds = np.empty(len(breath_id), np.int64)
    splitter = GroupKFold(count, shuffle=True, random_state=seed)
    for fold, (_, held_out) in enumerate(splitter.split(breath_id, groups=breath_id)):
        folds[held_out] = fold
    return folds


def ensure_fold_file(folder: Path, source: Path, breath_id: np.ndarray, count: int, seed: int) -> Path:
    """The stored split of these breaths, made if need be."""
    if len(breath_id) < count:
        raise UserError(f"{source} has {len(breath_id)} breaths, fewer than the {count} folds. Lower --folds.")
    path = folder / f"{digest_parts(breath_id)[:8]}-{count}folds-seed{seed}.csv"
    if not path.exists():
        write_folds(path, breath_id, split_breaths(breath_id, count, seed))
    return path


def write_folds(path: Path, breath_id: np.ndarray, folds: np.ndarray) -> None:
    write_csv(path, {"breath_id": breath_id, "fold": folds})


def read_folds(path: Path, breath_id: np.ndarray) -> np.ndarray:
    """The fold of each of these breaths. The file may list a breath many times, always in the same fold."""
    table = read_table(path, ("breath_id", "fold"))
    table.require_complete()
    listed, listed_folds = table.get_integers("breath_id"), table.get_integers("fold")
    known, first, owner = np.unique(listed, return_index=True, return_inverse=True)
    table.require("breath_id", listed_folds == listed_folds[first][owner], "is a breath in two folds, which would leak")
    if len(absent := np.setdiff1d(breath_id, known)):
        raise UserError(f"{path} gives no fold to {len(absent):,} training breaths, such as breath {absent[0]}.")
    folds = listed_folds[first][np.searchsorted(known, breath_id)]
    used = np.unique(folds)
    if len(used) < 2 or used[0] not in (0, 1) or used[-1] - used[0] != len(used) - 1:
        raise UserError(
            f"{path}, column fold: number two or more folds 0, 1, 2 ... or 1, 2, 3 ...; found {used[:12].tolist()}."
        )
    return np.asarray(folds - used[0])
