"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from ventilator.data.breaths import Breaths
from ventilator.data.features import compute_features
from ventilator.settings import Settings
from ventilator.training.examples import Examples


def find_real_data() -> Path:
    if not os.environ.get("VENTILATOR_REAL_DATA"):
        sys.exit("Skipped: VENTILATOR_REAL_DATA does not name a folder with real train.csv and test.csv.")
    return Path(os.environ["VENTILATOR_REAL_DATA"])


def time_command(*arguments: object) -> float:
    """Wall seconds of one `ventilator` process."""
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "ventilator", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def read_cv(root: Path, name: str) -> dict:
    return json.loads((root / "outputs" / name / "metrics.json").read_text())["cv"]


def make_examples(
    breaths: Breaths, chosen: np.ndarray, window: int, settings: Settings, device: str = "cpu"
) -> Examples:
    rows, scored = breaths.locate_scored(chosen, window)
    arrays = (
        compute_features(breaths, chosen, window, settings.features),
        breaths.locate(chosen, window)[1],
        np.where(scored, breaths.pressure[rows], np.nan).astype(np.float32),
        np.arange(len(chosen)),
    )
    return Examples(*(torch.from_numpy(array).to(device) for array in arrays))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
