"""`format1/` holds runs that release 0.1.0 made of simulated breaths. Never regenerate them: all must open."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, fail, list_runs, read_json, snapshot, succeed
from safetensors import safe_open

import ventilator

SAMPLE = Path(__file__).parent / "format1"


def test_a_version_1_run_loads_and_predicts_the_same():
    predicted = ventilator.load_run(SAMPLE / "outputs/sample").predict(pd.read_csv(SAMPLE / "input/test.csv"))
    difference = (predicted - pd.read_csv(SAMPLE / "outputs/sample/submission.csv")).abs().pressure
    assert difference.max() < 0.08  # another CPU's last bits can tip a row to the next level
    assert np.mean(difference > 0) < 0.02


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLE, tmp_path / "copy"))


def test_version_1_runs_and_blends_are_whole_for_every_stage(released):
    assert list_runs("state") == {"sample": "done", "warm": "done", "blend": "done", "paused": "0/2 trained"}
    for name in ("sample", "warm"):
        assert "0 of 2 jobs" in succeed("run", "--name", name)
    for name in ("sample", "warm", "blend"):
        succeed("ensemble", "--name", name)
        succeed("report", "--name", name)
        succeed("export", "--name", name, "--out", "rows.csv")
        succeed("predict", "--name", name, "--test", "input/test.csv", "--out", "again.csv")
        submission = f"outputs/{name}/submission.csv"
        assert Path(submission).read_text() == (SAMPLE / submission).read_text()
        assert "simulated data" in fail("submit", "--name", name, "--dry-run")
    assert "sample is better" in succeed("compare", "warm", "sample")
    succeed("ensemble", "blend", "warm", "--name", "more")
    succeed("folds", "--input", "input", "--fold-file", "outputs/sample/folds.csv")
    assert snapshot(Path("outputs"), "*.safetensors").items() >= snapshot(SAMPLE / "outputs", "*.safetensors").items()
    config = Path("outputs/sample/config.json")
    config.write_text(config.read_text().replace('"format_version": 1', '"format_version": 99'))
    assert "Upgrade" in fail("report", "--name", "sample")


def test_version_1_runs_resume_grow_and_teach(released):
    succeed("train", "--name", "paused", "--fold", 0)
    with safe_open(SAMPLE / "outputs/paused/fold0/seed0/network-resume-a.safetensors", "np") as file:
        before = json.loads(file.metadata()["notes"])["history"]
    assert before
    assert read_json("outputs/paused/fold0/seed0/history.json")["network"][: len(before)] == before
    assert "4 of 4 jobs" in succeed("run", "--name", "warm", "--seeds", 2, "--recover", "--lung-steps", 0.5)
    assert "2 of 4 jobs" in succeed("run", "--name", "sample", "--seeds", 2)
    for name in ("sample", "warm"):
        kept = f"outputs/{name}/fold1/seed0/network.safetensors"
        assert Path(kept).read_bytes() == (SAMPLE / kept).read_bytes()
        assert read_json(f"outputs/{name}/metrics.json")["cv"]["recovered_share"] > 0.8
    assert set(list_runs("code").values()) <= {"not recorded"}
    succeed("train", "--input", "input", "--name", "new", *TINY, "--warm-start", "sample", "--fold", 0)
