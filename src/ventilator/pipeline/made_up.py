"""Breaths that a learned lung makes, in a closed loop with the controller's law."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import joblib
import numpy as np
import torch

from ventilator.data.breaths import MIN_WINDOW, Breaths
from ventilator.data.features import compute_features, cut_window
from ventilator.data.predictions import RESTING_PRESSURE
from ventilator.models.lung import HISTORY, RESTING, Lung, describe_breaths, make_state, split_features
from ventilator.pipeline.split import Fold
from ventilator.settings import Settings
from ventilator.simulation.closed_loop import close_the_loop
from ventilator.simulation.conditions import STEPS, Conditions, borrow_conditions, draw_templates
from ventilator.threads import map_in_threads
from ventilator.training.devices import prepare_cpu
from ventilator.training.examples import Examples, join_examples

CHUNK = 2000  # breaths
REPEATS = 5  # a breath is made for each this many that the network draws
MOST_ROWS = 1_600_000  # 0.3 GB of features
EMPTYING = 0.3  # of the way to the resting pressure, a step. The lung learns only scored steps, so this stands in.


def count_made_up(settings: Settings, window: int) -> int:
    return min(settings.steps * settings.batch_size // REPEATS + 1, MOST_ROWS // window)


def make_up_examples(lung: Lung, fold: Fold) -> Examples:
    """Like the fold's training breaths, and cut as short as they are."""
    like, setting = fold.data.train, fold.train_recovery.setting
    window, features = fold.window, fold.settings.features
    count = count_made_up(fold.settings, window)
    random = np.random.default_rng(fold.draw_seed("plain_lung"))
    parts = []
    for templates in np.split(draw_templates(like, fold.training, count, random), range(CHUNK, count, CHUNK)):
        conditions = borrow_conditions(like, templates, setting[templates], random)
        breaths = _to_breaths(breathe(lung, conditions, random), like.lengths[templates])
        every = np.arange(len(breaths))
        parts.append(
            Examples(
                features=torch.from_numpy(compute_features(breaths, every, window, features)),
                real=torch.from_numpy(breaths.locate(every, window)[1]),
                pressure=torch.from_numpy(breaths.cut_labels(every, window)),
                pool=torch.from_numpy(every),
                target=torch.from_numpy(conditions.target).float(),
            )
        )
    return join_examples(parts).to(fold.device)


def simulate_like(
    lungs: Sequence[Lung], like: Breaths, setting: np.ndarray, count: int, random: np.random.Generator
) -> dict[str, np.ndarray]:
    """Whole breaths, as `breathe` gives them, each made by one of the lungs."""

    def make(part: tuple[Lung, np.ndarray, np.random.Generator]) -> dict[str, np.ndarray]:
        lung, templates, own_random = part
        prepare_cpu(1)
        return breathe(lung, borrow_conditions(like, templates, setting[templates], own_random), own_random)

    shares = np.array_split(draw_templates(like, np.arange(len(like)), count, random), min(count, 2 * len(lungs)))
    parts = map_in_threads(make, zip(cycle(lungs), shares, random.spawn(len(shares)), strict=False), joblib.cpu_count())
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@torch.no_grad()
def breathe(lung: Lung, conditions: Conditions, random: np.random.Generator) -> dict[str, np.ndarray]:
    """The competition's columns other than the ids, each (breaths, STEPS)."""
    count = len(conditions.R)
    exhaling = conditions.exhaling
    inhaled_steps = int((~exhaling).sum(axis=0).max())
    context = _describe_conditions(conditions, max(inhaled_steps, MIN_WINDOW))
    resting = torch.full((count, HISTORY), RESTING)
    state = lung.advance(context[:, 0], resting, torch.zeros(count, HISTORY), make_state(count))[1]

    def sense(step: int, pressure: np.ndarray, u_in: np.ndarray) -> np.ndarray:
        nonlocal state
        emptier = pressure[step - 1] + EMPTYING * (RESTING_PRESSURE - pressure[step - 1])
        if step >= inhaled_steps:
            return np.asarray(emptier)
        earlier = step - 1 - np.arange(HISTORY)
        pressures = torch.from_numpy(pressure[earlier.clip(0)].T).float()
        inputs = torch.from_numpy(u_in[earlier].T).float()  # before the breath it wraps to steps that are still 0
        mixture, state = lung.advance(context[:, step], pressures, inputs, state)
        drawn = mixture.sample(*torch.from_numpy(random.random((2, count), np.float32)))
        return np.where(exhaling[step - 1], emptier, drawn.numpy())

    return close_the_loop(conditions, sense)


def _describe_conditions(conditions: Conditions, steps: int) -> torch.Tensor:
    """The lung's context, which needs nothing that the breath has yet to show."""
    blank = np.zeros(conditions.time.T.shape)
    lungs = {"R": conditions.R[:, None], "C": conditions.C[:, None]}
    columns = lungs | {"time_step": conditions.time.T, "u_in": blank, "u_out": blank.astype(np.int8), "pressure": blank}
    breaths = _to_breaths(columns, np.full(len(blank), steps))
    window = replace(cut_window(breaths, np.arange(len(breaths)), steps), phase=conditions.phase[:, None])
    unknown = np.full(len(blank), np.nan)
    return split_features(describe_breaths(window, blank[:, :steps], unknown, unknown))[0]


def _to_breaths(columns: dict[str, np.ndarray], lengths: np.ndarray) -> Breaths:
    kept = np.arange(STEPS) < lengths[:, None]
    rows = {name: columns[name][kept] for name in ("time_step", "u_in", "u_out", "pressure")}
    starts = np.append(0, kept.sum(axis=1).cumsum())
    return Breaths(np.arange(len(kept)), columns["R"][:, 0], columns["C"][:, 0], starts, np.arange(starts[-1]), **rows)
