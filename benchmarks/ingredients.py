"""What each ingredient of `quick` is worth, on real breaths: the change in MAE without it."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
from common import find_real_data, print_row
from trials import Result, run_trial

from ventilator.data.grid import snap_to_grid
from ventilator.settings import PRESETS

BASE = replace(PRESETS["quick"], steps=1500)
SEEDS = (0, 1, 2)  # seed K holds out fold K, so that no one set of breaths decides
CHANGES = {
    "All 80 steps, not the window": {"all_steps": True},
    "AdamW, not Muon": {"optimizer": "adamw", "learning_rate": 0.008},
    "No extra targets": {"extra_targets": 0},
    "No target pull": {"target_pull": False},
    "Mixup 0.4": {"mixup": 0.4},
    "Only the `starter` features": {"features": ("starter",)},
    **{
        f"No `{name}`": {"features": tuple(other for other in BASE.features if other != name)}
        for name in BASE.features[1:]
    },
}


def print_change(label: str, changed: list[Result], base: list[Result]) -> None:
    gaps = [new.mae - old.mae for new, old in zip(changed, base, strict=True)]
    cost = sum(result.seconds for result in changed) / sum(result.seconds for result in base)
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
        base = [folds[seed][seed] for seed in SEEDS]
        spread = np.mean([np.var([result.mae for result in fold], ddof=1) for fold in folds]) ** 0.5
        print(f"Base: MAE {np.mean([result.mae for result in base]):.4f}; SD over seeds on one fold {spread:.4f}")
        print_row("Change", "MAE", "SD", "x CPU time")
        medians, means = ([combine(fold, average) for fold in folds] for average in (np.median, np.mean))
        print_change("Median of three seeds", medians, base)
        print_change("Their mean, against the median", means, medians)
        snapped = [replace(result, predicted=snap_to_grid(result.predicted)) for result in medians]
        print_change("Snapping the median", snapped, medians)
        for label, seeds in trials.items():
            print_change(label, [trial.result() for trial in seeds], base)


if __name__ == "__main__":
    main()
