"""MAE against CPU seconds: our network beside published ones and boosted trees, all tuned alike. Real breaths.

python benchmarks/rivals.py [PLOT.png]
"""

import sys
import time
import tomllib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import find_real_data, print_row
from matplotlib.figure import Figure
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits
from trials import PLAIN_OPTIONS, Result, count_steps, run_trial

from ventilator.data.breaths import MIN_WINDOW, read_breaths
from ventilator.data.features import compute_features
from ventilator.data.folds import split_breaths
from ventilator.errors import Diverged
from ventilator.plugins import load_plugins
from ventilator.settings import DEFAULT_FEATURES, resolve_settings
from ventilator.training.devices import prepare_cpu

RECIPES = Path(__file__).parent.parent / "recipes"
TUNING_TRIALS = {1.5: 12, 4: 8, 15: 5, 60: 3, 240: 0}  # by CPU seconds
TUNING_SEED, SEEDS = 0, (1, 2)
LUNG_SECONDS = 60  # from here on, our network is short of data
OURS, NINTH, TREES, STARTER = "ventilator", "ninth-place", "boosted trees", "starter"


class Knobs(NamedTuple):
    size: float  # the width, or a tree's leaves
    rate: float
    batch: float  # or the rows in a leaf


STARTS = {
    OURS: Knobs(32, 0.011, 16),
    NINTH: Knobs(64, 0.005, 16),
    "third-place": Knobs(128, 0.004, 16),
    STARTER: Knobs(256, 0.002, 16),
    TREES: Knobs(64, 0.1, 16),
}
# The headline rests on the 9th place's longest run, so there it alone gets more tries, its published width among them.
NINTH_ALSO = (Knobs(256, 0.005, 32), Knobs(128, 0.005, 32))
MOVES = (("size", 2), ("rate", 0.5), ("batch", 2), ("rate", 2), ("size", 0.5), ("batch", 0.5))


def train_network(name: str, knobs: Knobs, budget: float, seed: int, steps: int) -> Result:
    if name == OURS:
        recipe = {"preset": "quick"} | ({} if budget >= LUNG_SECONDS else PLAIN_OPTIONS | {"weight_decay": 0.15})
    else:
        recipe = tomllib.loads((RECIPES / f"{name}.toml").read_text())
    load_plugins(RECIPES / plugin for plugin in recipe.pop("plugin", ()))
    recipe |= {"width": int(knobs.size), "learning_rate": knobs.rate, "batch_size": int(knobs.batch)}
    settings = resolve_settings(recipe.pop("preset"), recipe | {"all_steps": False, "steps": steps})
    return run_trial(find_real_data(), settings, seed=seed)


def train_trees(knobs: Knobs, seed: int, steps: int) -> Result:
    """A row a sample, on our features."""
    prepare_cpu(1)
    breaths = read_breaths(find_real_data() / "train.csv", labelled=True)
    held_out = (split_breaths(breaths.breath_id, 5, seed=0) == 0)[:, None]
    every = np.arange(len(breaths))
    began = time.process_time()
    features = compute_features(breaths, every, MIN_WINDOW, DEFAULT_FEATURES)
    labels = breaths.cut_labels(every, MIN_WINDOW)
    training, validation = (~np.isnan(labels) & part for part in (~held_out, held_out))
    shape = {"max_leaf_nodes": int(knobs.size), "min_samples_leaf": int(knobs.batch), "max_features": 0.5}
    trees = HistGradientBoostingRegressor(
        learning_rate=knobs.rate, max_iter=steps, early_stopping=False, random_state=seed, **shape
    )
    with threadpool_limits(1):
        trees.fit(features[training], labels[training])
        return Result(time.process_time() - began, trees.predict(features[validation]), labels[validation])


def bind(name: str, knobs: Knobs, budget: float, seed: int) -> Callable[[int], Result]:
    return partial(train_trees, knobs, seed) if name == TREES else partial(train_network, name, knobs, budget, seed)


def try_knobs(name: str, knobs: Knobs, budget: float) -> float:
    train = bind(name, knobs, budget, TUNING_SEED)
    try:
        return train(count_steps(train, budget)).mae
    except Diverged:
        return np.inf


def tune(name: str) -> dict[float, Knobs]:
    """At each budget, start from the best of the one before, and keep each doubling or halving that helps."""
    best, chosen = STARTS[name], {}
    moves = [move for move in MOVES if name != STARTER or move[0] != "size"]  # the starter has one size
    for budget, trials in TUNING_TRIALS.items():
        scores = {best: try_knobs(name, best, budget)} if trials else {}
        for _, (knob, factor) in zip(range(len(moves) * trials), cycle(moves), strict=False):
            moved = best._replace(**{knob: getattr(best, knob) * factor})
            if len(scores) < trials and moved not in scores and min(moved.size / 8, moved.batch) >= 1:
                scores[moved] = try_knobs(name, moved, budget)
                best = min(scores, key=scores.get)
        chosen[budget] = best
        print(name, budget, {tuple(knobs): round(mae, 3) for knobs, mae in scores.items()}, file=sys.stderr)
    return chosen


def measure(name: str, knobs: Knobs, budget: float) -> np.ndarray:
    """(seeds, 2): CPU seconds and MAE."""
    steps = count_steps(bind(name, knobs, budget, TUNING_SEED), budget)
    results = [bind(name, knobs, budget, seed)(steps) for seed in SEEDS]
    return np.array([(result.seconds, result.mae) for result in results])


def plot(curves: dict[str, np.ndarray], path: str) -> None:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        (line,) = axes.loglog(*curve.mean(axis=1).T, label=name, linewidth=3 if name == OURS else 1.5)
        axes.plot(*curve.reshape(-1, 2).T, ".", color=line.get_color())
    axes.set(xlabel="CPU seconds", ylabel="MAE, cmH2O", title="Fold 0 of the real sample, networks alone")
    axes.set_xticks(list(TUNING_TRIALS), map(str, TUNING_TRIALS))
    axes.set_yticks(ticks := (0.4, 0.6, 1, 1.5, 2, 3, 5), map(str, ticks))
    axes.minorticks_off()
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def tell_the_ratio(ours: np.ndarray, rival: str, their_seconds: float, their_mae: float) -> None:
    """`ours` is (budgets, 2). Between two budgets, the curve is taken as straight on the plot."""
    log_seconds, log_mae = np.log(ours[::-1]).T
    seconds = np.exp(np.interp(np.log(their_mae), log_mae, log_seconds, left=np.nan))
    ratio = their_seconds / seconds
    print(f"{rival}: {their_mae:.3f} in {their_seconds:.0f} s. Ours needs {seconds:.1f} s, 1/{ratio:.0f} of that.")


def main(pool: ProcessPoolExecutor) -> None:
    tuned = dict(zip(STARTS, pool.map(tune, STARTS), strict=True))
    longest_first = [(name, budget) for budget in reversed(TUNING_TRIALS) for name in STARTS]
    runs = {(name, budget): pool.submit(measure, name, tuned[name][budget], budget) for name, budget in longest_first}
    curves = {name: np.array([runs[name, budget].result() for budget in TUNING_TRIALS]) for name in STARTS}
    print_row("MAE (CPU s)", *(f"{budget} s" for budget in TUNING_TRIALS), "Last size, rate and batch")
    for name, curve in curves.items():
        cells = (f"{mae:.3f} ({seconds:.1f})" for seconds, mae in curve.mean(axis=1))
        print_row(name, *cells, ", ".join(f"{knob:g}" for knob in tuned[name][max(TUNING_TRIALS)]))
    ours = curves[OURS].mean(axis=1)
    for name in list(STARTS)[1:]:
        tell_the_ratio(ours, name, *curves[name][-1].mean(axis=0))
    longest = max(TUNING_TRIALS)
    for knobs, mae in zip(NINTH_ALSO, pool.map(partial(try_knobs, NINTH, budget=longest), NINTH_ALSO), strict=True):
        tell_the_ratio(ours, f"{NINTH}, {knobs}", longest, mae)
    for path in sys.argv[1:]:
        plot(curves, path)


if __name__ == "__main__":
    find_real_data()
    with ProcessPoolExecutor(2) as workers:
        main(workers)
