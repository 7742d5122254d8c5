"""Time and peak memory of every stage, from a small file to ten times the full size. Simulated breaths.

python benchmarks/scale.py FOLDER [small] [full] [tenfold]

FOLDER is scratch space, and needs 25 GB for `tenfold`.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import psutil
from common import print_row

from ventilator.data.containers import MAX_BYTES

SIZES = {"small": (1000, 1000), "full": (75_450, 50_300), "tenfold": (754_500, 503_000)}  # training and test breaths
IN_PYTHON = {
    "`predict`, two folds with recovery": 'ventilator.load_run("outputs/whole").predict(read("data/test.csv"))',
    "`recover`, the test file": 'ventilator.recover(read("data/test.csv"))',
    "`export`": 'ventilator.load_run("outputs/tiny").oof()',
    "`sweep`, two trials of width 8": 'ventilator.command("sweep", "sweep.toml", name="from-python")',
}
# So few steps that the time is that of everything around them. training_speed.py times the steps.
SHORT = "--input data --preset quick --steps 20"
TINY = f"{SHORT} --name tiny --width 8 --layers 1 --no-recover --target-loss 0"
SWEEP = """
input = "data"
preset = "quick"
steps = 20
width = 8
recover = false
target_loss = 0
fold = [0]
[search]
learning_rate = [0.01, 0.02]
"""
START, TORCH = "`train`, nothing left to do", "Baseline: `import torch`"
IMPORTED = "--input data --test outputs/tiny/submission.csv --oof outputs/tiny/oof.parquet"
TRIES = 3  # for the figures that are compared with each other


class Cost(NamedTuple):
    seconds: float
    gibibytes: float  # the largest resident set of any one process, sampled


def measure(folder: Path, arguments: list[str], status: int = 0) -> Cost:
    began, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([sys.executable, *arguments], cwd=folder, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, *(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            time.sleep(0.02)
        if process.returncode != status:
            log.seek(0)
            sys.exit(f"{arguments} failed: {log.read()}")
    return Cost(time.perf_counter() - began, peak / 2**30)


def measure_features(folder: Path) -> Cost:
    shutil.rmtree(folder / "outputs", ignore_errors=True)
    return measure(folder, to_arguments("features --input data --preset quick"))


def to_arguments(command: str) -> list[str]:
    return ["-m", "ventilator", *command.split()]


def measure_size(folder: Path, size: str) -> dict[str, Cost]:
    costs = {}

    def record(label: str, tries: list[Cost]) -> None:
        costs[label] = cost = median_low(tries)
        print(f"{size}, {label}: {cost.seconds:.2f} s, {cost.gibibytes:.2f} GiB", file=sys.stderr, flush=True)

    def stage(label: str, command: str, status: int = 0, tries: int = 1) -> None:
        record(label, [measure(folder, to_arguments(command), status) for _ in range(tries)])

    def script(label: str, code: str, tries: int = 1) -> None:
        record(label, [measure(folder, ["-c", code]) for _ in range(tries)])

    stage("`simulate`", "simulate --out data --train-breaths {} --test-breaths {}".format(*SIZES[size]))
    record(
        "`features`, from the CSV files", [measure_features(folder) for _ in range(1 if size == "tenfold" else TRIES)]
    )
    stage("`folds`, a new split", "folds --input data --preset quick --fold-seed 1")
    stage("`recover`, the test file", "recover data/test.csv --out recovered.csv")
    stage("`train`, five folds of width 8", f"train {TINY}")
    stage(START, "train --name tiny", tries=TRIES)
    stage("`ensemble`", "ensemble --name tiny")
    stage("`report`", "report --name tiny")
    stage("`export`", "export --name tiny --out rows.csv")
    stage("`import --no-recover`", f"import {IMPORTED} --name raw --no-recover")
    (folder / "sweep.toml").write_text(SWEEP)
    stage("`sweep`, two trials of width 8", "sweep sweep.toml")
    if size == "tenfold":
        return costs

    script(TORCH, "import torch", TRIES)
    stage("`train --help`", "train --help")
    with (folder / "huge.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)  # sparse
    stage("Refusing a file past the limit", "recover huge.csv --out recovered.csv", status=1)
    stage("`run`, two folds with recovery and the lung", f"run {SHORT} --folds 2 --name whole")
    stage("`predict`, two folds with recovery", "predict --name whole --test data/test.csv --out predicted.csv")
    stage("`predict --no-recover`", "predict --name whole --test data/test.csv --out predicted.csv --no-recover")
    stage("`import`, with six lungs", f"import {IMPORTED} --name lifted")
    for label, code in IN_PYTHON.items():
        script(f"{label}, in Python", f"import ventilator; from pandas import read_csv as read; {code}")
    stage(
        "`simulate --like`",
        "simulate --like whole --out like --train-breaths {} --test-breaths {}".format(*SIZES[size]),
    )
    stage("`ensemble`, a blend of two", "ensemble tiny whole --name blend")
    stage("`compare`", "compare tiny whole")
    stage("`runs`", "runs")
    return costs


def print_ratios(costs: dict[str, dict[str, Cost]]) -> None:
    if full := costs.get("full"):
        print(f"Full size: train starts {full[START].seconds - full[TORCH].seconds:.2f} s after torch")
        for label, cost in costs.get("tenfold", {}).items():
            print_row(f"Tenfold {label}", *(f"{ten / one:.1f}x" for ten, one in zip(cost, full[label], strict=True)))


def main(scratch: Path, sizes: list[str]) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:  # numba compiles once, and not on the clock
        for command in ("simulate --out . --train-breaths 1 --test-breaths 1", "recover test.csv --out found.csv"):
            measure(Path(folder), to_arguments(command))
    costs = {}
    for size in sizes:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            costs[size] = measure_size(Path(folder), size)
    print_row("Stage", *(f"{size}: {unit}" for size in sizes for unit in ("s", "GiB")))
    for label in max(costs.values(), key=len):
        found = [value for size in sizes for value in costs[size].get(label, (None, None))]
        print_row(label, *("" if value is None else f"{value:.2f}" for value in found))
    print_ratios(costs)


if __name__ == "__main__":
    if not sys.argv[1:] or set(sys.argv[2:]) - set(SIZES):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:] or list(SIZES))
