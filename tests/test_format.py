"""`format1/` is a tiny run on simulated breaths. Never regenerate it: every release must open it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import fail, succeed

import ventilator

SAMPLE = Path(__file__).parent / "format1"


def test_a_version_1_run_loads_and_predicts_the_same():
    predicted = ventilator.load_run(SAMPLE / "outputs/sample").predict(pd.read_csv(SAMPLE / "input/test.csv"))
    difference = (predicted - pd.read_csv(SAMPLE / "outputs/sample/submission.csv")).abs().pressure
    assert difference.max() < 0.08  # another CPU's last bits can tip a row to the next level
    assert np.mean(difference > 0) < 0.02


def test_a_version_1_run_is_whole_for_every_stage(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLE, tmp_path / "copy"))
    assert "done" in succeed("runs")
    assert "0 of 2 jobs" in succeed("run", "--name", "sample")
    assert Path("outputs/sample/submission.csv").read_text() == (SAMPLE / "outputs/sample/submission.csv").read_text()
    config = Path("outputs/sample/config.json")
    config.write_text(config.read_text().replace('"format_version": 1', '"format_version": 2'))
    assert "Upgrade" in fail("report")
