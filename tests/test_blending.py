import errno
import math
import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, edit_data, fail, list_runs, read_json, snapshot, succeed

from ventilator.data.predictions import Predictions
from ventilator.jobs.worker import Task
from ventilator.pipeline.blend import cross_fit, fit_weights
from ventilator.report.page import write_report
from ventilator.runs.folder import Run
from ventilator.runs.workspace import Workspace
from ventilator.training import examples


@pytest.fixture(scope="module")
def better(data, tmp_path_factory):
    root = tmp_path_factory.mktemp("better")
    succeed("--input", data, "--root", root, "--name", "better", *TINY, "--steps", 60, "--width", 16)
    return root / "outputs/better"


@pytest.fixture
def two_runs(root, better):
    shutil.copytree(better, root / "outputs/better")


def test_weights_find_the_best_mix():
    first, second = np.random.default_rng(0).normal(size=(2, 20_000))
    assert fit_weights(np.stack([first, 2 * second, first + 9])) == pytest.approx([0.8, 0.2, 0], abs=0.02)


def test_a_folds_weights_are_fitted_without_its_labels():
    values, folds = np.random.default_rng(0).normal(size=(2, 300)), np.arange(300) % 3
    members = [Predictions.from_network(np.arange(300), v, v, on_grid=True) for v in values]
    _, before = cross_fit(members, np.zeros(300), folds)
    _, after = cross_fit(members, np.where(folds == 0, values[0], 0), folds)
    assert np.array_equal(before[:, folds == 0], after[:, folds == 0])
    assert (after[0, folds == 1] > before[0, folds == 1]).all()


def test_a_blend_is_a_run_like_any_other(data, root, two_runs):
    succeed("ensemble", "base", "better", "--name", "both")
    weights = [member["weight"] for member in read_json("outputs/both/config.json")["members"]]
    assert sum(weights) == pytest.approx(1)
    assert weights[1] > weights[0]
    assert "better is better" in succeed("compare", "base", "better", "--no-recover")
    assert "Neither" in succeed("compare", "both", "both")
    succeed("ensemble", "both", "base", "--name", "nested", "--method", "mean")
    succeed("report", "--name", "nested")
    for name in ("base", "better"):
        shutil.rmtree(root / "outputs" / name)
    for name in ("both", "nested"):
        succeed("predict", "--name", name, "--test", data / "test.csv", "--out", "again.csv")
        assert pd.read_csv("again.csv").equals(pd.read_csv(f"outputs/{name}/submission.csv"))


def test_a_blend_admits_when_a_member_is_better(two_runs):
    out = succeed("ensemble", "base", "better", "--name", "both", "--method", "mean", "--no-recover")
    assert "Run better alone is better" in out


def test_blending_refuses_other_data_and_never_replaces_a_trained_run(data, root, two_runs):
    other = edit_data(data, root / "other", train=lambda frame: frame[80:])
    succeed("train", "--input", other, "--name", "other", *TINY, "--no-recover")
    assert "are not those of run other" in fail("ensemble", "base", "other", "--name", "both")
    assert "holds trained models" in fail("ensemble", "base", "better", "--name", "other")
    assert "--name" in fail("ensemble", "base", "better")


def test_a_retrained_fold_makes_ensembles_stale(data, root, two_runs, monkeypatch):
    def states():
        return list_runs("state")

    succeed("ensemble", "base", "better", "--name", "both")
    assert states() == {"base": "done", "better": "done", "both": "done"}
    assert "--steps 60" in succeed("runs")
    shutil.rmtree("outputs/base/fold1")
    assert states() == {"base": "1/2 trained", "better": "done", "both": "stale"}
    assert "has not finished fold1/seed0" in fail("ensemble", "--name", "base")
    shutil.copytree("outputs/better/fold1", "outputs/base/fold1")
    assert states()["base"] == "1/2 trained"  # another run's fold does not pass for this one's
    monkeypatch.setattr(examples, "BLANK_SHARE", 1)  # retrain to other weights, as a GPU would
    Task(Run(root / "outputs/base").jobs[1], data, root / "cache", math.inf)("cpu")
    assert states() == {"base": "stale", "better": "done", "both": "stale"}
    for name in ("base", "both"):
        assert "has changed" in fail("submit", "--name", name, "--dry-run")


def test_a_blend_is_replaced_only_if_nothing_is_lost_or_that_is_asked_for(data, root, two_runs):
    succeed("ensemble", "base", "better", "--name", "best")
    succeed("ensemble", "better", "base", "--name", "best", "--method", "mean")
    before = snapshot(root / "outputs/best")
    shutil.rmtree("outputs/better")
    succeed("train", "--input", data, "--name", "better", *TINY, "--no-recover")  # the name now means another run
    assert list_runs("state")["best"] == "stale"
    assert "only copy" in fail("ensemble", "base", "better", "--name", "best")
    assert snapshot(root / "outputs/best") == before
    succeed("ensemble", "base", "better", "--name", "best", "--force")
    assert list_runs("state")["best"] == "done"


def test_a_full_disk_leaves_the_old_blend(root, two_runs, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    succeed("ensemble", "base", "better", "--name", "best")
    before = snapshot(root / "outputs")
    monkeypatch.setattr(os, "fsync", refuse)
    assert "disk is full" in fail("ensemble", "base", "better", "--name", "best", "--force")
    assert snapshot(root / "outputs") == before


def test_a_blend_of_a_stale_blend_is_stale(root, two_runs):
    shutil.copytree("outputs/base", "outputs/twin")
    succeed("ensemble", "base", "better", "--name", "inner")
    succeed("ensemble", "inner", "twin", "--name", "outer")
    shutil.rmtree("outputs/better/fold0")
    assert list_runs("state")["outer"] == "stale"
    assert "better has changed" in fail("submit", "--name", "outer", "--dry-run")


def test_the_report_is_self_contained_and_keeps_text_as_text(root):
    (root / "outputs/base").rename(root / "outputs/<script>")
    run = Run(root / "outputs/<script>")
    page = write_report(run, Workspace(root).open_data_of(run, None)).read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert re.findall(r'src="([a-z]+)', page) == ["data"] * 5
    assert f"{run.read_metrics()['cv']['mae']:.4f}" in page
