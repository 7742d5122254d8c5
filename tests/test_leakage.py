import numpy as np
import pandas as pd
from helpers import TINY, edit_data, fail, snapshot, succeed
from safetensors.numpy import load, save


def read_results(folder):
    """A job's predictions and weights, without the header that names its run."""
    weights = snapshot(folder, "*.safetensors")
    return snapshot(folder, "*.parquet") | {name: save(load(content)) for name, content in weights.items()}


def test_a_folds_labels_reach_neither_its_models_nor_its_predictions(data, root):
    """Through every route at once: scaling, the grid check, recovery, a warm start and pseudo-labels."""
    folds = pd.read_csv("outputs/base/folds.csv")
    held_out = folds.breath_id[folds.fold == 0]

    def spoil(frame):
        noise = np.random.default_rng(0).normal(20, 9, len(frame))
        return frame.assign(pressure=frame.pressure.mask(frame.breath_id.isin(held_out), noise))

    spoilt = edit_data(data, root / "spoilt", train=spoil, test=lambda frame: frame.assign(pressure=33.3))
    succeed("train", "--input", spoilt, "--name", "spoilt", *TINY)
    for name, folder in (("base", data), ("spoilt", spoilt)):
        sources = ("--warm-start", name, "--pseudo-labels", name, "--learn-recovered")
        succeed("train", "--input", folder, "--name", f"{name}2", *TINY, *sources)

    def results(name, fold):
        return read_results(root / f"outputs/{name}/fold{fold}")

    for suffix in ("", "2"):
        assert len(results(f"base{suffix}", 0)) == 4
        assert results(f"base{suffix}", 0) == results(f"spoilt{suffix}", 0)
        assert results(f"base{suffix}", 1) != results(f"spoilt{suffix}", 1)  # fold 1 does train on those labels


def test_the_plain_network_never_sees_what_was_recovered(data, root):
    def train(name, *options):
        succeed("train", "--input", data, "--name", name, *TINY, "--fold", 0, *options)
        return read_results(root / f"outputs/{name}/fold0/seed0")

    alone, learning = train("alone", "--no-recover"), train("learning", "--learn-recovered")
    plain, taught = train("plain", "--no-learn-recovered"), train("taught", "--no-recover", "--pseudo-labels", "base")
    assert alone["network.safetensors"] == learning["network.safetensors"] != taught["network.safetensors"]
    assert plain["filler.safetensors"] != learning["filler.safetensors"]


def test_a_source_with_other_folds_is_refused(data, root):
    for option in ("--warm-start", "--pseudo-labels"):
        assert "would leak" in fail("train", "--input", data, "--name", "x", *TINY, "--fold-seed", 1, option, "base")
