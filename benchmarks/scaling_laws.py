"""How the plain network's MAE follows data, width and steps: the ground for the presets' sizes."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from common import find_real_data, print_row
from trials import PLAIN, PLAIN_OPTIONS, count_steps, run_trial

from ventilator.settings import FULL_SIZE, PRESETS
from ventilator.simulation.marked_files import write_simulated

WIDTHS = (48, 64, 96, 128)
BUDGETS = (20, 60, 180)  # CPU seconds
SIMULATED_SHARES, REAL_SHARES = (1 / 36, 1 / 6), (1 / 4, 1 / 2, 1)


def spend(data: Path, width: int, budget: float, share: float = 1) -> str:
    settings = replace(PRESETS["laptop"], width=width, **PLAIN_OPTIONS)
    steps = count_steps(data, settings, budget)
    return f"{run_trial(data, replace(settings, steps=steps), share=share).mae:.3f} ({steps:,})"


def score_real(share: float, seed: int) -> float:
    return run_trial(find_real_data(), replace(PLAIN, steps=1500), seed, seed, share).mae


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(2) as pool:
        write_simulated(data := Path(folder), FULL_SIZE, 1, seed=0)
        print_row("Simulated: MAE (steps) after CPU seconds", *(f"Width {width}" for width in WIDTHS))
        for budget in BUDGETS:
            print_row(budget, *pool.map(partial(spend, data, budget=budget), WIDTHS))
        print_row("Simulated: share of the breaths", *(f"{share:.3f}" for share in SIMULATED_SHARES))
        print_row("Width 64, 60 s", *pool.map(partial(spend, data, 64, 60), SIMULATED_SHARES))
        find_real_data()
        print_row("Real: share of the breaths", *REAL_SHARES)
        print_row("MAE", *(f"{np.mean(list(pool.map(partial(score_real, s), (0, 1)))):.3f}" for s in REAL_SHARES))


if __name__ == "__main__":
    main()
