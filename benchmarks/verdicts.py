"""How often `compare` names a winner: where only the seeds differ, and against a real loss. Real breaths.

python benchmarks/verdicts.py FOLDER
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from common import find_real_data, print_row, time_command

from ventilator.pipeline.ensemble import gather_out_of_fold
from ventilator.pipeline.score import measure_errors
from ventilator.pipeline.verdict import Contender, average, judge
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import Run

SHORT = ("--preset", "quick", "--steps", 500, "--learning-rate", 0.018, "--weight-decay", 0.15)
RUNS = {"same": ("--seeds", 10), "worse": ("--seed", 10, "--seeds", 3, "--drop-features", "pace", "differences")}


def sum_errors(run: Run, data: Dataset, together: int = 1) -> dict[str, np.ndarray]:
    """(groups of seeds, breaths), with recovery and without."""
    seeds = sorted({job.seed for job in run.jobs})
    groups = [[job for job in run.jobs if job.seed in group] for group in np.reshape(seeds, (-1, together))]
    errors = [
        measure_errors(data.train, gather_out_of_fold(jobs, "mean"), np.arange(len(data.train))) for jobs in groups
    ]
    return {
        "Network alone": np.array([np.bincount(each.breath, each.network) for each in errors]),
        "With recovery": np.array([np.bincount(each.breath, each.final) for each in errors]),
    }


def count_winners(pairs: list, folds: np.ndarray, rows: np.ndarray, scopes: list[np.ndarray]) -> tuple[str, str]:
    """By `compare`, and by an interval over the breaths alone."""
    ours, naive = [], []
    for (first, second), scope in itertools.product(pairs, scopes):
        verdict = judge(*(Contender(each, np.ones(len(rows)), folds, []) for each in (first, second)), rows * scope)
        gap = average((second - first)[scope], rows[scope])
        ours.append(verdict.low > 0 or verdict.high < 0)
        naive.append(abs(gap.value) > 1.96 * gap.variance**0.5)
    return f"{np.mean(ours):.0%} of {len(ours)}", f"{np.mean(naive):.0%}"


def main(root: Path) -> None:
    for name, options in RUNS.items():
        time_command("train", "--input", find_real_data(), "--root", root, "--name", name, *SHORT, *options)
    data = Dataset(find_real_data(), root / "outputs/.cache")
    same, worse = (sum_errors(Run(root / "outputs" / name), data) for name in RUNS)
    doubles = sum_errors(Run(root / "outputs/same"), data, together=2)
    folds = Run(root / "outputs/same").read_folds(data)
    rows = np.bincount(data.train.find_owners(data.train.scored_rows))
    single_folds = [folds == fold for fold in np.unique(folds)]
    print_row("Score", "Folds", "Only seeds differ", "By breaths alone", "A large loss", "Two seeds against one")
    for score, seeds in same.items():
        for label, scopes in (("five", [folds >= 0]), ("one", single_folds)):
            false = count_winners(list(itertools.combinations(seeds, 2)), folds, rows, scopes)
            true = count_winners(list(itertools.product(seeds, worse[score])), folds, rows, scopes)[0]
            others = [(seeds[one], doubles[score][two]) for one in range(10) for two in range(5) if one // 2 != two]
            small = count_winners(others, folds, rows, scopes)[0]
            sizes = [f"{errors[score].mean() / seeds.mean() - 1:+.0%}" for errors in (worse, doubles)]
            print_row(score, label, *false, f"{true} ({sizes[0]})", f"{small} ({sizes[1]})")
        gaps = [
            average((one - other)[own], rows[own])
            for one, other in itertools.combinations(seeds, 2)
            for own in single_folds
        ]
        luck = np.sqrt(max(0, np.mean([gap.value**2 - gap.variance for gap in gaps]) / 2))
        print(f"{score}: a model's own luck is {luck / (seeds.mean(axis=0).sum() / rows.sum()):.1%} of its MAE")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if sys.argv[1:] else sys.exit(__doc__)
