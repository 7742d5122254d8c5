"""Time and peak memory of the data stages and of training, beside plain baselines. Simulated breaths.

python benchmarks/scale.py FOLDER [MULTIPLE OF FULL SIZE]
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
from common import print_row
from training_speed import compare_training

GROUPBY = """
import sys, numpy as np, pandas as pd
for name in ("train", "test"):
    breaths = pd.read_csv(f"{sys.argv[1]}/{name}.csv").groupby("breath_id").agg(list)
    arrays = [np.array(breaths[column].tolist()) for column in breaths]
"""
SMALLEST_RUN = ("--preset", "quick", "--steps", 20, "--width", 8, "--layers", 1, "--no-recover")


def measure(label: str, *arguments: object, baseline: float | None = None) -> float:
    """Run Python with these arguments. Memory is the largest resident set of any of its processes, sampled."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, *(member.memory_info().rss for member in (process, *process.children(recursive=True))))
        except psutil.Error:
            continue
        time.sleep(0.03)
    if process.returncode:
        sys.exit(f"{label} failed: {arguments}")
    seconds = time.perf_counter() - began
    print_row(label, f"{seconds:.2f}", f"{peak / 2**30:.2f}", f"{seconds / baseline:.2f}" if baseline else "-")
    return seconds


def main(folder: Path, multiple: float) -> None:
    data, root, command = folder / "data", folder / "root", ("-m", "ventilator")
    shutil.rmtree(root, ignore_errors=True)
    place = ("--input", data, "--root", root)
    sizes = ("--train-breaths", round(75_450 * multiple), "--test-breaths", round(50_300 * multiple))
    print_row("Stage", "Seconds", "Peak GiB", "x the baseline above")
    measure("train --help", *command, "train", "--help")
    measure("simulate", *command, "simulate", "--out", data, *sizes)
    groupby = measure("Baseline: read_csv, groupby, arrays", "-c", GROUPBY, data) if multiple <= 1 else None
    measure("features, from the CSV files", *command, "features", *place, "--preset", "quick", baseline=groupby)
    measure("recover the test file", *command, "recover", data / "test.csv", "--out", root / "recovered.csv")
    measure("train five tiny models and predict", *command, "train", *place, *SMALLEST_RUN)
    torch = measure("Baseline: import torch", "-c", "import torch")
    measure("train, with nothing left to do", *command, "train", *place, *SMALLEST_RUN, baseline=torch)
    measure("ensemble", *command, "ensemble", "--root", root)
    measure("report", *command, "report", "--root", root)
    compare_training("cpu")


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 1) if sys.argv[1:] else sys.exit(__doc__)
