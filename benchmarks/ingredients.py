"""What each ingredient of the plain network is worth, on real breaths: the change in MAE without it."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
from common import find_real_data, print_row
from trials import PLAIN, Result, run_trial

from ventilator.data.grid import snap_to_grid

BASE = replace(PLAIN, steps=1500)
SEEDS = (0, 1, 2)  # seed K holds out fold K, so that no one set of breaths decides


def omit_feature(omitted: str) -> dict[str, tuple[str, ...]]:
    return {"features": tuple(name for name in BASE.features if name != omitted)}


CHANGES = {
    "All 80 steps, not the window": {"all_steps": True},
    "AdamW, not Muon": {"optimizer": "adamw", "learning_rate": 0.008},
    "No extra targets": {"extra_targets": 0},
    "No target pull": {"target_pull": False},
    "Mixup 0.4": {"mixup": 0.4},
    "Only the `starter` features": {"features": ("starter",)},
    **{f"No `{name}`": omit_feature(name) for name in BASE.features[1:]},
}


def print_change(label: str, changed: list[Result], base: list[list[Result]]) -> None:
    """Per fold: one changed result, against the mean over that fold's base results."""
    gaps = [new.mae - np.mean([old.mae for old in fold]) for new, fold in zip(changed, base, strict=True)]
    cost = np.mean([new.seconds for new in changed]) / np.mean([old.seconds for fold in base for old in fold])
    print_row(label, f"{np.mean(gaps):+.4f}", f"{np.std(gaps, ddof=1):.4f}", f"{cost:.2f}")


def combine(members: list[Result], average) -> Result:
    predicted = average([member.predicted for member in members], axis=0)
    return Result(sum(member.seconds for member in members), predicted, members[0].truth)


def main() -> None:
    data = find_real_data()
    with ProcessPoolExecutor(2) as pool:
        pending = [[pool.submit(run_trial, data, BASE, fold, seed) for seed in SEEDS] for fold in SEEDS]
        trials = {
            label: [pool.submit(run_trial, data, replace(BASE, **change), seed, seed) for seed in SEEDS]
            for label, change in CHANGES.items()
        }
        folds = [[trial.result() for trial in fold] for fold in pending]
        mae = np.mean([result.mae for fold in folds for result in fold])
        spread = np.mean([np.var([result.mae for result in fold], ddof=1) for fold in folds]) ** 0.5
        print(f"Base: MAE {mae:.4f}; SD over seeds on one fold {spread:.4f}")
        print_row("Change", "MAE", "SD", "x CPU time")
        medians, means = ([combine(fold, average) for fold in folds] for average in (np.median, np.mean))
        print_change("Median of three seeds", medians, folds)
        print_change("Their mean, against the median", means, [[median] for median in medians])
        snapped = [replace(result, predicted=snap_to_grid(result.predicted)) for result in medians]
        print_change("Snapping the median", snapped, [[median] for median in medians])
        for label, seeds in trials.items():
            print_change(label, [trial.result() for trial in seeds], folds)


if __name__ == "__main__":
    main()
