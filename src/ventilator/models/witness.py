"""Made-up breaths that never change. What code makes of them shows whether it still behaves as it did."""

from collections.abc import Sequence

import numpy as np
import torch

from ventilator.data.breaths import Breaths
from ventilator.data.features import compute_features, cut_window
from ventilator.models.gaps import GapFiller, Hints
from ventilator.models.lung import Lung, describe_breaths
from ventilator.models.network import Model

COUNT, STEPS = 18, 80
TOLERANCE = 5e-4  # cmH2O: well above the differences between CPUs, and under a hundredth of a level


def make_witness_breaths() -> Breaths:
    """Every lung, smooth and wild inputs from 0 to 100, with and without a tail, whole and cut short."""
    random = np.random.RandomState(0)  # its stream is frozen for all time
    number = np.arange(COUNT)
    pace = random.uniform(0.0315, 0.0345, (COUNT, 1))
    time = pace * np.arange(STEPS) + random.normal(0, 1.5e-4, (COUNT, STEPS))
    time -= time[:, :1]
    clock = time + random.uniform(0, 0.03, (COUNT, 1))
    roughness = np.geomspace(0.01, 1.5, COUNT)[:, None]
    height = random.permutation(np.geomspace(0.5, 120, COUNT))[:, None]
    inhaled = height * (np.exp(-2 * time) + roughness * random.normal(size=time.shape))
    tail = 5 - 5 * np.exp(-5 * (clock - 1.5).clip(0))
    u_in = np.where(clock > 1, tail, inhaled.clip(0, 100))
    kept = np.arange(STEPS) < np.where(number % 4 == 3, 27, STEPS)[:, None]
    return Breaths(
        breath_id=number,
        R=np.array([5.0, 20, 50])[number % 3],
        C=np.array([10.0, 20, 50])[number // 3 % 3],
        starts=np.append(0, kept.sum(axis=1).cumsum()),
        id=np.arange(kept.sum()),
        time_step=time[kept],
        u_in=u_in[kept],
        u_out=(clock > 1)[kept].astype(np.int8),
        pressure=(6 + np.sqrt(u_in.cumsum(axis=1)))[kept],
    )


def make_witness_inputs(network: Model, features: Sequence[str], window: int) -> tuple:
    breaths, every = make_witness_breaths(), np.arange(COUNT)
    rows, real = breaths.locate(every, window)
    if isinstance(network, Lung):
        start, target = np.linspace(-1, 1, COUNT), np.linspace(10, 35, COUNT)
        described = describe_breaths(cut_window(breaths, every, window), breaths.pressure[rows], start, target)
        return described, torch.from_numpy(real)
    inputs = (torch.from_numpy(compute_features(breaths, every, window, features)), torch.from_numpy(real))
    return (*inputs, _make_up_recovery(breaths.pressure[rows])) if isinstance(network, GapFiller) else inputs


def _make_up_recovery(pressure: np.ndarray) -> Hints:
    random = np.random.RandomState(1)

    def hide(values: np.ndarray) -> np.ndarray:
        return np.where(random.rand(*values.shape) < np.linspace(0, 1, COUNT)[:, None], np.nan, values)

    setting = random.uniform((0, 0, 10), (10, 10, 35), (COUNT, 3))
    side = random.randint(-1, 2, pressure.shape)
    clues = np.stack([side, hide(pressure - 0.3), hide(pressure + 0.2)], axis=-1)
    return Hints(*(torch.from_numpy(array).float() for array in (hide(pressure), setting, clues)))


@torch.no_grad()
def take_testimony(network: Model, features: Sequence[str], window: int) -> list[float]:
    """What a network on the CPU predicts for the witness breaths, through the features and the head."""
    predicted = network.eval().predict(*make_witness_inputs(network, features, window))
    return list(predicted.nan_to_num().double().flatten().round(decimals=5).tolist())


def testimonies_agree(then: Sequence[float], now: Sequence[float]) -> bool:
    return len(then) == len(now) and np.allclose(then, now, rtol=TOLERANCE / 10, atol=TOLERANCE)
