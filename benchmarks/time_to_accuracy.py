"""CPU seconds that `quick` needs for the validation MAE that two published recipes have after 240. Real breaths."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
from common import find_real_data, print_row
from ninth_place import train_ninth_place
from trials import count_steps, load_fold, run_trial

from ventilator.settings import PRESETS

RIVAL_SECONDS = 240
NINTH_PLACE_RATES = (2e-3, 5e-3, 1e-2)
LADDER = (30, 40, 50, 65, 80, 100, 125, 160, 200, 250, 320)  # steps
SHORT_RUN = replace(PRESETS["quick"], batch_size=16, learning_rate=0.015)
SEEDS = (0, 1, 2, 3)


def train_rival(rate: float | None) -> tuple[float, float]:
    """CPU seconds and validation MAE of the 9th place at that rate, or else of the starter."""
    data, starter = find_real_data(), PRESETS["baseline"]
    if rate:
        return RIVAL_SECONDS, train_ninth_place(*load_fold(data, 0), rate, RIVAL_SECONDS)
    result = run_trial(data, replace(starter, steps=count_steps(data, starter, RIVAL_SECONDS)))
    return result.seconds, result.mae


def train_ours(steps: int, seed: int) -> tuple[float, float]:
    result = run_trial(find_real_data(), replace(SHORT_RUN, steps=steps), seed=seed)
    return result.seconds, result.mae


def main(pool: ProcessPoolExecutor) -> None:
    """Ours run two at a time like the rivals, since a busy neighbour slows a core."""
    starter, *ninth = pool.map(train_rival, (None, *NINTH_PLACE_RATES))
    print("9th place by rate:", {rate: round(mae, 3) for rate, (_, mae) in zip(NINTH_PLACE_RATES, ninth, strict=True)})
    rivals = {"baseline": starter, "9th place": min(ninth)}
    list(pool.map(partial(train_ours, LADDER[0]), SEEDS))  # pays for the imports
    print_row("Rival", "Its CPU s", "Its MAE", "Our steps", "Our mean MAE", "Our CPU s", "Ratio")
    for steps in LADDER:
        seconds, mae = np.mean(list(pool.map(partial(train_ours, steps), SEEDS)), axis=0)
        for name, (their_seconds, their_mae) in list(rivals.items()):
            if mae <= their_mae:
                ours = steps, f"{mae:.3f}", f"{seconds:.2f}", f"1/{their_seconds / seconds:.0f}"
                print_row(name, f"{their_seconds:.0f}", f"{their_mae:.3f}", *ours)
                del rivals[name]
        if not rivals:
            return
    print("Not reached:", rivals)


if __name__ == "__main__":
    find_real_data()
    with ProcessPoolExecutor(2) as workers:
        main(workers)
