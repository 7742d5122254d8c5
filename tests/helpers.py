import io
import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from ventilator.data.breaths import Breaths
from ventilator.report import plots
from ventilator.simulation.conditions import STEPS
from ventilator.simulation.marked_files import HAND_MADE_IDS, MARKER
from ventilator.simulation.rough_lung import simulate_breaths
from ventilator.stages.cli import main

PROJECT = Path(__file__).parent.parent
TINY = ("--steps", 8, "--width", 8, "--layers", 1, "--folds", 2, "--batch-size", 8, "--threads", 1, "--device", "cpu")
WITH_LUNG = ("--lung-share", 0.9)  # so short a run would do without


def call(*arguments):
    out, err = io.StringIO(), io.StringIO()
    # Rasterising would be most of a tiny run's time. The stages that are there to draw, and launched runs, still do it.
    render = plots.render if {"report", "sweep"} & set(arguments[:1]) else lambda figure: b""
    with redirect_stdout(out), redirect_stderr(err), patch.object(plots, "render", render):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue(), err.getvalue()


def succeed(*arguments):
    status, out, err = call(*arguments)
    assert status == 0, err
    return out


def fail(*arguments):
    status, out, err = call(*arguments)
    assert status != 0, out
    assert "Traceback" not in err
    return err


def launch(*arguments, **options):
    command = [sys.executable, "-m", "ventilator", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def read_json(path):
    return json.loads(Path(path).read_text())


def snapshot(folder, pattern="[!.]*"):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob(pattern) if path.is_file()}


def edit_data(source, target, **edits):
    """Copy an input folder, passing the named tables through functions."""
    shutil.copytree(source, target, dirs_exist_ok=True)
    for stem, edit in edits.items():
        edit(pd.read_csv(source / f"{stem}.csv")).to_csv(target / f"{stem}.csv", index=False)
    return target


def to_float16(frame):
    return frame.astype(dict.fromkeys(("u_in", "pressure"), "float16")).astype(float)


def unmark(folder):
    (folder / MARKER).unlink()
    for path in (folder / "train.csv", folder / "test.csv"):
        frame = pd.read_csv(path, dtype=str)
        frame.assign(breath_id=frame.breath_id.astype(int) - HAND_MADE_IDS.start).to_csv(path, index=False)


def list_runs(column):
    """One column of the `runs` table, by run."""
    lines = [line for line in succeed("runs").splitlines() if not line.startswith("Note")]
    header, *rows = (re.split(r"\s{2,}", line) for line in lines)
    return {row[0]: row[header.index(column)] for row in rows}


def simulate(count, seed):
    columns = simulate_breaths(count, np.random.default_rng(seed))
    lungs = columns.pop("R")[:, 0], columns.pop("C")[:, 0]
    flat = {name: values.ravel() for name, values in columns.items()}
    return Breaths(np.arange(count), *lungs, np.arange(count + 1) * STEPS, np.arange(count * STEPS), **flat)
