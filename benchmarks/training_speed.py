"""Breaths a second of our loop, beside a plain PyTorch loop on the same network and window. Simulated breaths.

python benchmarks/training_speed.py [DEVICE [PRESET]]
"""

import sys
import tempfile
import time
from itertools import chain
from pathlib import Path

import joblib
import numpy as np
import torch
from common import make_examples, print_row
from torch.utils.data import DataLoader, TensorDataset

from ventilator.data.breaths import Breaths, read_breaths
from ventilator.models.network import Network
from ventilator.settings import Settings, resolve_settings
from ventilator.simulation.marked_files import write_simulated
from ventilator.training.devices import choose_device, prepare_cpu
from ventilator.training.loop import fit_scaling, run_steps

EPOCH = 40  # steps


def time_plain_loop(breaths: Breaths, settings: Settings, device: str, epochs: int) -> float:
    """A DataLoader, AdamW and torch's defaults."""
    examples = make_examples(breaths, np.arange(len(breaths)), 32, settings)
    network = Network(examples.features.shape[-1], settings)
    fit_scaling(network, examples)
    optimizer = torch.optim.AdamW(network.to(device).parameters())
    loader = DataLoader(TensorDataset(examples.features, examples.real, examples.pressure), settings.batch_size, True)
    for count in (1, epochs):  # the first warms up
        began = time.perf_counter()
        for batch in chain(*[loader] * count):
            features, real, pressure = (tensor.to(device) for tensor in batch)
            loss = (network(features, real).centre - pressure.nan_to_num()).abs()[~pressure.isnan()].mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()
    return time.perf_counter() - began


def time_our_loop(breaths: Breaths, settings: Settings, device: str, epochs: int) -> float:
    prepare_cpu(1)
    examples = make_examples(breaths, np.arange(len(breaths)), 32, settings, device)
    network = Network(examples.features.shape[-1], settings).to(device)
    fit_scaling(network, examples)
    for count in (1, epochs):
        began = time.perf_counter()
        run_steps(network, examples, settings, count * EPOCH, seed=0)
    return time.perf_counter() - began


def compare_training(device: str, preset: str = "laptop") -> None:
    """On a CPU the plain loop shares one model among the cores, and ours trains a fold on each."""
    settings = resolve_settings(preset, {"lung_share": 0, "target_loss": 0})
    with tempfile.TemporaryDirectory() as folder:
        write_simulated(Path(folder), EPOCH * settings.batch_size, 1, seed=0)
        breaths = read_breaths(Path(folder) / "train.csv", labelled=True)
    epochs, workers = (3, joblib.cpu_count()) if device == "cpu" else (25, 1)
    work = breaths, settings, device, epochs
    plain = epochs * len(breaths) / time_plain_loop(*work)
    seconds = joblib.Parallel(workers)(joblib.delayed(time_our_loop)(*work) for _ in range(workers))
    ours = sum(epochs * len(breaths) / each for each in seconds)
    print_row(
        f"Training, {preset} on {device}", f"plain loop {plain:,.0f}/s", f"ours {ours:,.0f}/s", f"{ours / plain:.2f}x"
    )


if __name__ == "__main__":
    compare_training(choose_device(sys.argv[1] if sys.argv[1:] else "auto"), *sys.argv[2:3])
