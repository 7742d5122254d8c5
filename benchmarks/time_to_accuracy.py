"""CPU seconds that our network needs for the validation MAE that the 9th place's has after 240. Real breaths.

Both go through the same loop, on the same window of 32 steps, one to a core and two at a time.
"""

import tomllib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from common import find_real_data, print_row
from trials import PLAIN, count_steps, run_trial

from ventilator.plugins import load_plugins
from ventilator.settings import resolve_settings

RECIPES = Path(__file__).parent.parent / "recipes"
RIVAL_SECONDS = 240
RIVAL_RATES = (1e-3, 2e-3, 5e-3, 1e-2)
LADDER = (80, 100, 125, 160, 200, 250, 320, 400, 500, 640, 800, 1000, 1300, 1600)  # steps
SHORT_RUN = replace(PLAIN, batch_size=16, learning_rate=0.015)
SEEDS = (0, 1, 2, 3)


def train_rival(rate: float) -> tuple[float, float]:
    """Validation MAE and CPU seconds."""
    recipe = tomllib.loads((RECIPES / "ninth-place.toml").read_text())
    load_plugins(RECIPES / name for name in recipe.pop("plugin"))
    changes = {"all_steps": False, "batch_size": 32, "learning_rate": rate}
    settings = resolve_settings(recipe.pop("preset"), recipe | changes)
    steps = count_steps(find_real_data(), settings, RIVAL_SECONDS)
    result = run_trial(find_real_data(), replace(settings, steps=steps))
    return result.mae, result.seconds


def train_ours(steps: int, seed: int) -> tuple[float, float]:
    result = run_trial(find_real_data(), replace(SHORT_RUN, steps=steps), seed=seed)
    return result.mae, result.seconds


def main(pool: ProcessPoolExecutor) -> None:
    rivals = dict(zip(RIVAL_RATES, pool.map(train_rival, RIVAL_RATES), strict=True))
    print("9th place by rate:", {rate: f"{mae:.3f} in {seconds:.0f} s" for rate, (mae, seconds) in rivals.items()})
    their_mae, their_seconds = min(rivals.values())
    list(pool.map(partial(train_ours, LADDER[0]), SEEDS))  # pays for the imports
    print_row("Our steps", "Our mean MAE", "Our CPU s", "Of the rival's time")
    for steps in LADDER:
        mae, seconds = np.mean(list(pool.map(partial(train_ours, steps), SEEDS)), axis=0)
        print_row(steps, f"{mae:.3f}", f"{seconds:.2f}", f"1/{their_seconds / seconds:.0f}")
        if mae <= their_mae:
            return
    print("Not reached.")


if __name__ == "__main__":
    find_real_data()
    with ProcessPoolExecutor(2) as workers:
        main(workers)
