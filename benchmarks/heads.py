"""Each head, tuned alike on fold 0 and measured on the other folds, alone and beside `point`. Real breaths."""

import itertools
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
from common import find_real_data, print_row
from trials import PLAIN, Result, run_trial

from ventilator.registry import HEADS

BASE = replace(PLAIN, steps=1500)
GRID = [{"learning_rate": rate, "extra_targets": extra} for rate in (0.009, 0.018) for extra in (2.0, 6.0)]
MEASURED = list(itertools.product((1, 2, 3, 4), (0, 1)))  # folds and seeds


def train(head: str, tuning: dict, fold: int, seed: int) -> Result:
    return run_trial(find_real_data(), replace(BASE, head=head, **tuning), fold, seed)


def describe(gaps: list[float]) -> str:
    return f"{np.mean(gaps):+.3f} ({np.std(gaps, ddof=1) / len(gaps) ** 0.5:.3f})"


def main(pool: ProcessPoolExecutor) -> None:
    tried = {head: [pool.submit(train, head, tuning, 0, 0) for tuning in GRID] for head in HEADS}
    best = {head: GRID[np.argmin([trial.result().mae for trial in trials])] for head, trials in tried.items()}
    pending = {head: [pool.submit(train, head, best[head], *place) for place in MEASURED] for head in HEADS}
    results = {head: [trial.result() for trial in trials] for head, trials in pending.items()}
    point = results["point"]
    print_row("Head", "Rate", "Extra targets", "MAE", "Against `point` (SE)", "x CPU time", "Mean with `point`")
    for head, own in results.items():
        partners = [point[place ^ 1] for place in range(len(point))]  # the same fold's other seed
        means = [
            replace(one, predicted=(one.predicted + other.predicted) / 2)
            for one, other in zip(own, partners, strict=True)
        ]
        print_row(
            f"`{head}`",
            *best[head].values(),
            f"{np.mean([result.mae for result in own]):.3f}",
            describe([one.mae - other.mae for one, other in zip(own, point, strict=True)]),
            f"{sum(result.seconds for result in own) / sum(result.seconds for result in point):.2f}",
            f"{np.mean([result.mae for result in means]):.3f}",
        )


if __name__ == "__main__":
    find_real_data()
    with ProcessPoolExecutor(2) as workers:
        main(workers)
