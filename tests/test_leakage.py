import shutil

import numpy as np
import pandas as pd
from helpers import TINY, WITH_LUNG, call, edit_data, fail, snapshot, succeed
from safetensors.numpy import load, save


def read_results(folder):
    """A job's predictions and weights, without the header that names its run."""
    weights = snapshot(folder, "*.safetensors")
    return snapshot(folder, "*.parquet") | {name: save(load(content)) for name, content in weights.items()}


def test_a_folds_labels_reach_neither_its_models_nor_its_predictions(data, root):
    """Through every route at once: scaling, the grid check, recovery, the lungs, a warm start and pseudo-labels."""
    folds = pd.read_csv("outputs/base/folds.csv")
    held_out = folds.breath_id[folds.fold == 0]

    def spoil(frame):
        noise = np.random.default_rng(0).normal(20, 9, len(frame))
        return frame.assign(pressure=frame.pressure.mask(frame.breath_id.isin(held_out), noise))

    spoilt = edit_data(data, root / "spoilt", train=spoil, test=lambda frame: frame.assign(pressure=33.3))
    succeed("train", "--input", spoilt, "--name", "spoilt", *TINY)
    for name, folder in (("base", data), ("spoilt", spoilt)):
        sources = ("--warm-start", name, "--pseudo-labels", name, "--learn-recovered", *WITH_LUNG)
        succeed("train", "--input", folder, "--name", f"{name}2", *TINY, *sources)

    def results(name, fold):
        return read_results(root / f"outputs/{name}/fold{fold}")

    for suffix, files in (("", 5), ("2", 6)):
        assert len(results(f"base{suffix}", 0)) == files
        assert results(f"base{suffix}", 0) == results(f"spoilt{suffix}", 0)
        assert results(f"base{suffix}", 1) != results(f"spoilt{suffix}", 1)  # fold 1 does train on those labels


def test_only_the_gap_models_see_the_test_file_and_none_the_validation_breaths(data, root):
    def train(folder, name, *options):
        succeed("train", "--input", folder, "--name", name, *TINY, *WITH_LUNG, "--fold", 0, *options)
        return read_results(root / f"outputs/{name}/fold0/seed0")

    held_out = pd.read_csv("outputs/base/folds.csv").query("fold == 0").breath_id
    edits = {
        "train": lambda f: f.assign(u_in=f.u_in.mask(f.breath_id.isin(held_out) & (f.u_out == 0), f.u_in / 2)),
        "test": lambda f: f.assign(u_in=f.u_in.mask((f.index < 800) & (f.u_out == 0), f.u_in / 2)),
    }
    usual, other = train(data, "usual"), train(edit_data(data, root / "other", **edits), "other")
    same = {name for name in usual if usual[name] == other[name]}
    assert same == {"plain_lung.safetensors", "network.safetensors", "filler.safetensors"}
    assert train(data, "alone", "--no-recover")["network.safetensors"] == usual["network.safetensors"]
    assert train(data, "learning", "--learn-recovered")["network.safetensors"] != usual["network.safetensors"]
    assert "learnt from recovered rows" in succeed("runs")
    assert "against --no-recover" in fail("train", "--input", data, *TINY, "--no-recover", "--learn-recovered")


def test_labels_while_breathing_out_move_no_weight(data, root):
    clean = edit_data(data, root / "clean", train=lambda f: f.assign(u_out=f.u_out.mask(f.index < 800, 1)))
    spoilt = edit_data(clean, root / "spoilt", train=lambda f: f.assign(pressure=f.pressure.mask(f.u_out == 1, 77.7)))
    for folder in (clean, spoilt):
        succeed("train", "--input", folder, "--name", folder.name, *TINY, *WITH_LUNG, "--fold", 0)
    assert read_results(root / "outputs/spoilt/fold0") == read_results(root / "outputs/clean/fold0")


def test_pseudo_labels_hold_nothing_recovered(data, root):
    succeed("train", "--input", data, "--name", "plain", *TINY, "--no-recover")
    for teacher in ("base", "plain"):  # the same networks, with and without recovery
        options = ("--name", f"from-{teacher}", "--pseudo-labels", teacher, "--no-recover", "--fold", 0)
        succeed("train", "--input", data, *TINY, *options)
    assert read_results(root / "outputs/from-base/fold0") == read_results(root / "outputs/from-plain/fold0")


def test_labels_cannot_travel_through_a_simulated_run(data, root):
    def train(folder, name, *options):
        return call("train", "--input", folder, "--name", name, *TINY, "--no-recover", *options)

    succeed("simulate", "--out", "made", "--train-breaths", 60, "--test-breaths", 5)
    assert train(data, "final", "--all-data")[0] == 0
    assert train("made", "clean", "--all-data")[0] == 0
    assert train("made", "tainted", "--all-data", "--warm-start", "final")[0] == 0
    assert "would leak" in train(data, "x", "--warm-start", "tainted")[2]
    assert train(data, "y", "--warm-start", "clean", "--fold", 1)[0] == 0
    mixed = shutil.copytree(root / "made", root / "mixed")
    pd.read_csv(data / "train.csv")[80:].to_csv(mixed / "train.csv", index=False)
    assert train(mixed, "mixed", "--all-data")[0] == 0
    assert "would leak" in train(data, "z", "--warm-start", "mixed")[2]
    succeed("simulate", "--like", "base", "--out", "alike", "--train-breaths", 60, "--test-breaths", 5)
    assert train("alike", "learned", "--all-data")[0] == 0
    assert "would leak" in train(data, "z", "--warm-start", "learned")[2]


def test_a_source_with_other_folds_is_refused(data, root):
    for option in ("--warm-start", "--pseudo-labels"):
        assert "would leak" in fail("train", "--input", data, "--name", "x", *TINY, "--fold-seed", 1, option, "base")
