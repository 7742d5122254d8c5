"""CPU seconds that `quick` needs for the validation MAE that two published recipes have after 240. Real breaths."""

import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import find_real_data, make_examples, print_row
from ninth_place import train_ninth_place
from torch import manual_seed

from ventilator.data.breaths import choose_window, read_breaths
from ventilator.data.folds import split_breaths
from ventilator.models.network import Network
from ventilator.settings import resolve_settings
from ventilator.training.devices import prepare_cpu
from ventilator.training.loop import fit_scaling, measure_mae, train_network

RIVAL_SECONDS = 240
NINTH_PLACE_RATES = (2e-3, 5e-3, 1e-2)
LADDER = (30, 40, 50, 65, 80, 100, 125, 160, 200, 250, 320)  # steps
SHORT_RUN = {"batch_size": 16, "learning_rate": 0.015}
SEEDS = (0, 1, 2)


def load():
    prepare_cpu(1)
    breaths = read_breaths(find_real_data() / "train.csv", labelled=True)
    return breaths, split_breaths(breaths.breath_id, 5, seed=0) == 0


def train_preset(preset: str, steps: int, seed: int, overrides: dict) -> tuple[float, float]:
    """CPU seconds, features and set-up included, and the validation MAE."""
    breaths, held_out = load()
    settings = resolve_settings(preset, overrides)
    window, began = choose_window(breaths, settings.all_steps), time.process_time()
    manual_seed(seed)
    examples = make_examples(breaths, np.flatnonzero(~held_out), window, settings)
    network = Network(examples.features.shape[-1], settings)
    fit_scaling(network, examples)
    train_network(network, examples, settings, steps, seed)
    seconds = time.process_time() - began
    return seconds, measure_mae(network, make_examples(breaths, np.flatnonzero(held_out), window, settings))


def train_rival(rate: float | None) -> tuple[float, float]:
    if rate:
        return RIVAL_SECONDS, train_ninth_place(*load(), rate, RIVAL_SECONDS)
    train_preset("baseline", 1, 0, {})  # pays for the imports
    return train_preset("baseline", round(40 * RIVAL_SECONDS / train_preset("baseline", 40, 0, {})[0]), 0, {})


def main() -> None:
    find_real_data()
    with ProcessPoolExecutor(2) as pool:
        starter, *ninth = pool.map(train_rival, (None, *NINTH_PLACE_RATES))
    print("9th place by rate:", {rate: round(mae, 3) for rate, (_, mae) in zip(NINTH_PLACE_RATES, ninth, strict=True)})
    rivals = {"baseline": starter, "9th place": min(ninth)}
    train_preset("quick", 1, 0, {})
    print_row("Rival", "Its CPU s", "Its MAE", "Our steps", "Our MAE, mean of 3 seeds", "Our CPU s", "Ratio")
    for steps in LADDER:
        seconds, mae = np.mean([train_preset("quick", steps, seed, SHORT_RUN) for seed in SEEDS], axis=0)
        for name, (their_seconds, their_mae) in list(rivals.items()):
            if mae <= their_mae:
                ratio = f"1/{their_seconds / seconds:.0f}"
                print_row(
                    name, f"{their_seconds:.0f}", f"{their_mae:.3f}", steps, f"{mae:.3f}", f"{seconds:.2f}", ratio
                )
                del rivals[name]
        if not rivals:
            return
    print("Not reached:", rivals)


if __name__ == "__main__":
    main()
