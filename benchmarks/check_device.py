"""Check a GPU with every backbone, then time it beside a plain loop. Simulated breaths.

python benchmarks/check_device.py [DEVICE]

Each backbone trains (in mixed precision, where the card has it), is stopped, resumes, and predicts as the CPU does.
"""

import math
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import joblib
import pandas as pd
from common import print_row, read_cv, time_command
from training_speed import compare_training

import ventilator
from ventilator.errors import OutOfTime
from ventilator.jobs.worker import Task
from ventilator.registry import BACKBONES
from ventilator.runs.folder import Run
from ventilator.training import loop
from ventilator.training.devices import choose_device

LARGEST_DISAGREEMENT = 0.02  # cmH2O on average; snapping turns a last-bit difference into 0.07 now and then
WORST_MAE = 4.0  # a network that has learnt nothing scores about 7


def stop_halfway(model: str, history: loop.History) -> None:
    if model == "network" and len(history) >= loop.HISTORY_POINTS / 2:
        raise OutOfTime


def check_backbone(backbone: str, device: str, folder: Path) -> bool:
    run = folder / "outputs" / backbone
    options = ("--input", folder / "data", "--root", folder, "--name", backbone, "--backbone", backbone)
    options += ("--preset", "quick", "--steps", 300, "--folds", 2, "--device", device)
    time_command("train", *options, "--max-hours", 1e-9)  # saves the run, and trains nothing
    loop.CHECKPOINT_SECONDS = 0
    with suppress(OutOfTime):
        Task(Run(run).jobs[0], folder / "data", folder / "outputs/.cache", math.inf, observe=stop_halfway)(device)
    resumed = any(run.rglob("network-resume-*"))
    time_command("run", *options)
    test = pd.read_csv(folder / "data/test.csv")
    here, on_cpu = (ventilator.load_run(run, where).predict(test).pressure for where in (device, "cpu"))
    disagreement, mae = (here - on_cpu).abs()[test.u_out == 0].mean(), read_cv(folder, backbone)["network_mae"]
    passed = resumed and disagreement < LARGEST_DISAGREEMENT and mae < WORST_MAE
    print_row(backbone, resumed, f"{mae:.2f}", f"{disagreement:.5f}", "passed" if passed else "FAILED")
    return passed


def main(device: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        time_command("simulate", "--out", Path(folder) / "data", "--train-breaths", 300, "--test-breaths", 50)
        print_row("Backbone", "Resumed", "MAE", "Difference from the CPU", "Result")
        checks = (joblib.delayed(check_backbone)(backbone, device, Path(folder)) for backbone in BACKBONES)
        results = joblib.Parallel(max(1, joblib.cpu_count() // 2))(checks)
    for preset in ("quick", "laptop") if device == "cpu" else ("quick", "laptop", "gold"):
        compare_training(device, preset)
    sys.exit(not all(results))


if __name__ == "__main__":
    main(choose_device(sys.argv[1] if sys.argv[1:] else "auto"))
