"""Check a GPU with every backbone, then time it beside a plain loop. Simulated breaths.

python benchmarks/check_device.py [DEVICE]

Each backbone trains (in mixed precision, where the card has it), is stopped, resumes, and predicts as the CPU does.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
from common import print_row, read_cv, time_command
from training_speed import compare_training

import ventilator
from ventilator.registry import BACKBONES
from ventilator.training.devices import choose_device

LARGEST_DISAGREEMENT = 0.02  # cmH2O on average; snapping turns a last-bit difference into 0.07 now and then
WORST_MAE = 4.0  # a network that has learnt nothing scores about 7


def check_backbone(backbone: str, device: str, folder: Path) -> bool:
    run = folder / "outputs" / backbone
    options = ("--input", folder / "data", "--root", folder, "--name", backbone, "--backbone", backbone)
    options += ("--preset", "quick", "--steps", 100, "--folds", 2, "--device", device)
    for seconds in range(2, 60):
        time_command("train", *options, "--max-hours", seconds / 3600)
        if resumed := any(run.rglob("*-resume-*")):
            break
        shutil.rmtree(run)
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
        results = [check_backbone(backbone, device, Path(folder)) for backbone in BACKBONES]
    compare_training(device, "laptop" if device == "cpu" else "gold")
    sys.exit(not all(results))


if __name__ == "__main__":
    main(choose_device(sys.argv[1] if sys.argv[1:] else "auto"))
