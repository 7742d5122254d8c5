import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, WITH_LUNG, edit_data, fail, list_runs, read_json, snapshot, succeed, to_float16

import ventilator
from ventilator.data.features import FEATURES
from ventilator.data.grid import GRID_STEP, snap_to_grid
from ventilator.stages import shared


def predict(frame, *options, name="base"):
    frame.to_csv("new.csv", index=False)
    succeed("predict", "--name", name, "--test", "new.csv", "--out", "out.csv", *options)
    return pd.read_csv("out.csv").set_index("id").pressure


def test_the_submission_and_the_metrics_are_what_they_claim(data, root):
    submission, test = pd.read_csv("outputs/base/submission.csv"), pd.read_csv(data / "test.csv")
    assert (root / "outputs/base/submission.csv").read_text().startswith("id,pressure\n1,")
    assert submission.id.tolist() == test.id.tolist()
    np.testing.assert_allclose(snap_to_grid(submission.pressure), submission.pressure, atol=1e-9)
    errors = (submission.pressure - pd.read_csv(data / "test_answers.csv").pressure).abs()[test.u_out == 0]
    assert (errors < 1e-6).mean() > 0.7
    assert submission.pressure[test.u_out == 1].round(2).unique().tolist() == [6.19]

    rows = pd.read_csv(data / "train.csv").query("u_out == 0").merge(pd.read_csv("outputs/base/folds.csv"))
    rows = rows.merge(pd.read_parquet("outputs/base/oof.parquet"), on="id", how="left", suffixes=("", "_final"))
    rows["error"] = (snap_to_grid(rows.pressure_final) - rows.pressure).abs()
    cv = read_json("outputs/base/metrics.json")["cv"]
    assert cv["mae"] == pytest.approx(rows.error.mean())
    assert cv["network_mae"] == pytest.approx((snap_to_grid(rows.network) - rows.pressure).abs().mean())
    assert cv["folds"]["1"]["mae"] == pytest.approx(rows.query("fold == 1").error.mean())
    assert cv["lungs"]["R=50 C=10"]["mae"] == pytest.approx(rows.query("R == 50 and C == 10").error.mean())
    assert cv["recovered_share"] == pytest.approx((rows.source >= 2).mean())


def test_without_data_the_run_is_simulated_and_says_so_first_and_last(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shared, "DEMO_BREATHS", (60, 5))
    lines = succeed(*TINY, "--no-recover").splitlines()
    assert all("SIMULATED" in line and "download" in line for line in (lines[0], lines[-1]))
    assert read_json("outputs/simulated-network/config.json")["settings"]["recover"] is False
    assert read_json("outputs/simulated-network/metrics.json")["cv"]["recovered_share"] == 0
    assert "--steps 8, not 400" in fail(*TINY[2:], "--no-recover")  # a smoke test never passes for the full run
    assert "simulated data" in fail("submit")
    assert "simulated data" in fail(*TINY, "--submit")
    assert "has no train.csv" in fail("--input", tmp_path)


def test_a_moved_run_predicts_each_breath_the_same_in_any_company(data, root):
    shutil.move("outputs/base", "outputs/moved here")
    expected = pd.read_csv("outputs/moved here/submission.csv").set_index("id").pressure
    test = pd.read_csv(data / "test.csv")
    assert predict(test.sample(frac=1, random_state=0), name="moved here").equals(expected)
    assert predict(test[400:480], name="moved here").equals(expected[400:480])
    succeed("ensemble", "--name", "moved here", "--no-recover")
    alone = pd.read_csv("outputs/moved here/submission.csv").set_index("id").pressure
    assert not alone.equals(expected)
    assert predict(test, name="moved here").equals(alone)
    assert predict(test, "--recover", name="moved here").equals(expected)


def test_breaths_of_any_length_get_real_predictions(data, root):
    test = pd.read_csv(data / "test.csv")
    mixed = pd.concat([test[:80].assign(u_out=0), test[80:81], test[160:190], test[240:320].assign(u_out=1)])
    predicted = predict(mixed)
    assert predicted.index.tolist() == mixed.id.tolist()
    assert predicted[40:80].nunique() > 1
    assert predict(test[:80].assign(u_out=1)).nunique() == 1
    test.assign(C=30).to_csv("unseen.csv", index=False)
    message = fail("predict", "--test", "unseen.csv", "--out", "out.csv")
    assert all(part in message for part in ("unseen.csv", "column C", "id 1", "30"))


def test_python_predicts_what_the_command_does(data, trained_root):
    run = ventilator.load_run(trained_root / "outputs/base")
    test = pd.read_csv(data / "test.csv").sample(frac=1, random_state=0).rename(columns=str.upper)
    expected = pd.read_csv(trained_root / "outputs/base/submission.csv").loc[test.index]
    pd.testing.assert_frame_equal(run.predict(test), expected)
    assert run.metrics["cv"]["mae"] > 0
    with pytest.raises(ventilator.UserError, match="u_in is missing"):
        run.predict(test.drop(columns="U_IN"))


def test_retraining_a_fold_touches_no_other_and_gives_the_same_weights(root):
    run = root / "outputs/base"
    weights, other = snapshot(run / "fold1", "*.safetensors"), snapshot(run / "fold0")
    written = (run / "fold1/seed0/network.safetensors").stat().st_mtime_ns
    assert "0 of 2 jobs" in succeed("train", "--name", "base")
    succeed("train", "--name", "base", "--fold", 1, "--force")
    assert (run / "fold1/seed0/network.safetensors").stat().st_mtime_ns > written
    assert (snapshot(run / "fold1", "*.safetensors"), snapshot(run / "fold0")) == (weights, other)
    assert "0, 1" in fail("train", "--name", "base", "--fold", 2)


def test_a_run_is_never_continued_with_anything_else(data, root, monkeypatch):
    before = snapshot(root / "outputs/base")
    assert "--steps 8, not 9" in fail("train", "--name", "base", "--steps", 9, "--force")
    assert "--preset quick, not gold" in fail("run", "--name", "base", "--preset", "gold")
    changed = edit_data(data, root / "changed", train=lambda f: f.assign(u_in=f.u_in.round(3)))
    for stage in ("train", "ensemble", "report", "submit"):
        assert "training data" in fail(stage, "--name", "base", "--input", changed)
    resaved = edit_data(data, root / "resaved", train=lambda f: f[::-1])
    succeed("train", "--name", "base", "--input", resaved)
    monkeypatch.setitem(FEATURES, "lung", lambda w: [w.R] * 6)
    assert "has changed since" in fail("train", "--name", "base")
    assert "has changed since" in fail("predict", "--test", data / "test.csv", "--out", "out.csv")
    assert snapshot(root / "outputs/base") == before
    (root / "outputs/base/config.json").unlink()
    assert "no config.json" in fail("train", "--name", "base", "--input", data)


def test_an_edited_input_file_is_read_again(data, root):
    folder = edit_data(data, root / "mine")
    assert "60 training" in succeed("features", "--input", folder)
    edit_data(data, folder, train=lambda f: f[:-80])
    assert "59 training" in succeed("features", "--input", folder)
    edit_data(data, folder, sample_submission=lambda f: f[:-1])
    assert "id 1600 is in only one" in fail("train", "--input", folder, *TINY)


def test_data_from_another_rig_are_neither_recovered_nor_snapped(data, root):
    other = edit_data(data, root / "other", train=lambda f: f.assign(pressure=f.pressure * 0.731))
    assert "nothing is recovered" in succeed("--input", other, "--name", "other", *TINY)
    pressure = pd.read_csv("outputs/other/submission.csv").pressure
    assert np.abs(snap_to_grid(pressure) - pressure).max() > 0.03


def test_recovery_that_disagrees_with_the_labels_is_not_used(data, root):
    shifted = edit_data(data, root / "shifted", train=lambda f: f.assign(pressure=f.pressure + 50 * GRID_STEP))
    assert "nothing is recovered" in succeed("--input", shifted, "--name", "shifted", *TINY)
    assert not pd.read_parquet("outputs/shifted/test.parquet").source.any()


def test_a_rounded_test_file_is_named_as_the_cause(data, root):
    rounded = edit_data(data, root / "rounded", test=lambda f: f.round({"u_in": 3}))
    out = succeed("--input", rounded, "--name", "rounded", *TINY)
    assert "Recovered of the test file: 0.0%" in out
    assert "test.csv was rounded" in out
    stored = pd.read_parquet("outputs/rounded/test.parquet")
    assert (stored.pressure == stored.network).all()  # so no worse than the network alone
    assert "Warning" not in succeed("ensemble", "--name", "base")


def test_a_grown_run_equals_one_that_was_made_so(data, root):
    succeed("--input", data, "--name", "whole", *TINY, *WITH_LUNG, "--seeds", 2)
    succeed("--input", data, "--name", "grown", *TINY, *WITH_LUNG, "--no-recover")
    kept = root / "outputs/grown/fold0/seed0/network.safetensors"
    written = kept.stat().st_mtime_ns
    assert "2 of 2 jobs" in succeed("train", "--name", "grown", "--recover")
    assert "2 of 4 jobs" in succeed("run", "--name", "grown", "--seeds", 2)
    assert kept.stat().st_mtime_ns == written
    for pattern in ("*.safetensors", "*.parquet", "*.csv", "*.toml"):
        assert snapshot(root / "outputs/grown", pattern) == snapshot(root / "outputs/whole", pattern)
    assert "--seeds 2, not 1" in fail("train", "--name", "grown", "--seeds", 1)


def test_unfinished_growth_can_be_taken_back(root):
    succeed("train", "--name", "base", "--seeds", 30, "--max-hours", 1e-9)
    assert "has not finished" in fail("submit", "--dry-run")
    succeed("folds", "--name", "base", "--seeds", 1)
    succeed("submit", "--dry-run")


def test_a_rounded_training_file_is_named_and_the_test_file_is_still_recovered(data, root):
    out = succeed("--input", edit_data(data, root / "half", train=to_float16), "--name", "half", *TINY)
    assert "train.csv was rounded" in out
    assert read_json("outputs/half/metrics.json")["test"]["recovered_share"] > 0.7
    expected = pd.read_csv("outputs/half/submission.csv").set_index("id").pressure
    assert predict(pd.read_csv(data / "test.csv"), name="half").equals(expected)


def test_run_keeps_the_method_of_the_last_ensemble(root):
    succeed("ensemble", "--method", "mean")
    succeed("run", "--name", "base")
    assert read_json("outputs/base/metrics.json")["method"] == "mean"


def test_a_mistyped_fold_locks_nothing_and_an_ignored_option_is_named(data, root):
    options = ("train", "--input", data, "--name", "x", *TINY, "--max-hours", 1e-9)
    assert "Unknown fold 7" in fail(*options, "--fold", 7)
    out = succeed(*options, "--backbone", "cnn")
    assert [line for line in out.splitlines() if "ignores" in line] == ["Note: backbone cnn ignores --layers."]


def test_one_unreadable_run_hides_no_other(root):
    config = shutil.copytree(root / "outputs/base", root / "outputs/odd") / "config.json"
    config.write_text(config.read_text().replace('"warmup"', '"warm_up"'))
    assert list_runs("state") == {"base": "done", "odd": "unreadable"}
    assert "no setting 'warm_up'" in fail("report", "--name", "odd")


def test_a_test_file_with_nothing_to_predict_is_refused(data, root):
    idle = edit_data(data, root / "idle", test=lambda f: f.assign(u_out=1))
    assert "no row has u_out = 0" in fail("--input", idle, *TINY)


def test_the_cache_keeps_few_sets_of_features(data, root):
    for name in ("starter", "lung", "clock", "valve"):
        succeed("features", "--input", data, "--features", name)
    assert len(list(root.glob("outputs/.cache/**/features.npy"))) == 2


@pytest.mark.parametrize("stage", [("predict", "--test"), ("recover",)])
def test_out_replaces_only_an_earlier_result(data, root, stage):
    command = (*stage, shutil.copytree(data, root / "input") / "test.csv", "--out")
    (root / "notes.txt").write_text("mine")
    before = snapshot(root)
    others = ("train.csv", "nowhere/../test.csv", "sample_submission.csv", "../notes.txt")
    for out in (*(f"input/{name}" for name in others), "outputs/base/config.json", "outputs/base/submission.csv"):
        assert "--out" in fail(*command, out)
    assert snapshot(root) == before

    (root / "link.csv").symlink_to("real.csv")
    for _ in range(2):
        succeed(*command, "link.csv")
    os.mkfifo("pipe")
    with subprocess.Popen(["cat", "pipe"], stdout=subprocess.PIPE) as reader:
        succeed(*command, "pipe")
        assert reader.stdout.read() == (root / "real.csv").read_bytes()
    assert (root / "link.csv").is_symlink()
    assert (root / "pipe").is_fifo()


def test_the_baseline_preset_runs_on_whole_breaths(data, root):
    succeed("train", "--input", data, "--preset", "baseline", "--steps", 1, "--folds", 2, "--batch-size", 2)
    config = read_json("outputs/baseline/config.json")
    assert (config["window"], len(config["feature_probe"])) == (80, 5)


def test_seeds_and_the_final_fit(data, root):
    out = succeed("--input", data, "--name", "final", *TINY, "--all-data", "--seeds", 2, "--warm-start", "base")
    assert "No CV" in out
    assert "Out-of-fold" not in out
    first, second = (pd.read_parquet(f"outputs/final/fold0/seed{seed}/test.parquet") for seed in (0, 1))
    assert not first.network.equals(second.network)
    np.testing.assert_allclose(pd.read_parquet("outputs/final/test.parquet").network, (first + second).network / 2)
    assert "no CV" in fail("compare", "base", "final")
    assert "would leak" in fail("train", "--input", data, "--name", "next", *TINY, "--warm-start", "final")


def test_a_warm_start_begins_where_its_source_ended(data, root):
    succeed("train", "--input", data, "--name", "warm", *TINY, "--warm-start", "base", "--learning-rate", 1e-9)
    for fold in (0, 1):
        warm, base = (pd.read_parquet(f"outputs/{name}/fold{fold}/seed0/oof.parquet") for name in ("warm", "base"))
        np.testing.assert_allclose(warm.network, base.network, atol=1e-3)
    assert "--width" in fail("train", "--input", data, "--name", "wide", *TINY, "--width", 16, "--warm-start", "base")


def test_help_is_light_and_unknown_options_are_errors():
    code = "import sys, ventilator.stages.cli as c\ntry: c.main(['train', '--help'])\nfinally: print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "--max-hours" in words
    assert not {"torch", "numpy", "pandas"} & set(words)
    assert "--stepz" in fail("train", "--stepz", 3)
    assert "ensemble" in fail("ensembel")
    assert "cannot name a run" in fail("train", "--name", "../up")
