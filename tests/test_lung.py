import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, fail, simulate, snapshot, succeed

from ventilator.data.features import cut_window
from ventilator.data.grid import is_on_grid
from ventilator.models.lung import (
    REACH,
    Lung,
    describe_breaths,
    list_before,
    list_pressures_before,
    make_state,
    split_features,
)
from ventilator.models.mixture import Mixture
from ventilator.pipeline.fill import Chunk, Estimate, ask_lung, obey_clues
from ventilator.recovery.recover import recover_pressures
from ventilator.settings import Settings
from ventilator.training.examples import Examples
from ventilator.training.loop import run_steps


def describe(breaths):
    every = np.arange(len(breaths))
    found, labels = recover_pressures(breaths, every), breaths.cut_labels(every, 32)
    return describe_breaths(cut_window(breaths, every, 32), labels, found.start, found.target), labels, found


@pytest.fixture(scope="module")
def lung():
    features, labels, _ = describe(simulate(600, seed=0))
    labels = torch.from_numpy(labels)
    torch.manual_seed(0)
    run_steps(
        lung := Lung(),
        Examples(features, ~labels.isnan(), labels, torch.arange(600)),
        Settings(extra_targets=0),
        400,
        0,
    )
    return lung


def test_the_lung_is_causal_and_blind_to_the_controllers_answer(lung):
    features = describe(simulate(4, seed=1))[0]
    changed = features.clone()
    changed[:, 10:, -2:] += 3  # u_in and the pressure
    before, after = (lung.predict(each, None)[0] for each in (features, changed))
    torch.testing.assert_close(before[:, :11], after[:, :11], rtol=0, atol=1e-5)
    assert (before[:, 11] - after[:, 11]).abs().min() > 0.1


def test_step_by_step_equals_all_at_once(lung):
    features = describe(simulate(4, seed=1))[0]
    context, u_in, pressure = split_features(features)
    output, state = lung(features, None), make_state(4)
    for step in range(32):
        past = list_pressures_before(pressure)[:, step], list_before(u_in)[:, step]
        mixture, state = lung.advance(context[:, step], *past, state)
        whole = Mixture.around(output.centre[:, step], output.for_head[:, step], REACH)
        torch.testing.assert_close(mixture, whole, rtol=1e-4, atol=1e-4)


def test_samples_follow_the_mixture():
    torch.manual_seed(0)
    mixture = Mixture.around(torch.full((20_000,), 9.0), torch.randn(9).expand(20_000, 9), REACH)
    drawn = mixture.sample(*torch.rand(2, 20_000))
    assert np.quantile(mixture.compute_mass_below(drawn), [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.02)


def test_the_lung_and_the_clues_each_improve_a_poor_guess(lung):
    breaths = simulate(300, seed=2)
    _, truth, found = describe(breaths)
    gaps = (found.level < 0) & ~np.isnan(truth)
    guess = Estimate(np.nan_to_num(truth) + 1.5, np.full(truth.shape, 1.5, np.float32))
    chunk = Chunk(breaths, np.arange(300), 32)
    breathed = ask_lung(lung, chunk, found, guess)
    assert np.abs(breathed.pressure - truth)[gaps].mean() < 0.7
    last = ask_lung(
        lung,
        chunk._replace(chosen=chunk.chosen[-7:]),
        found.select(chunk.chosen[-7:]),
        Estimate(*(part[-7:] for part in guess)),
    )
    assert np.array_equal(last.pressure, breathed.pressure[-7:])  # whatever its company

    has_mean = ~np.isnan(found.clues[..., 2])
    assert has_mean.sum() > 50
    assert np.abs(obey_clues(chunk, found, guess).pressure - truth)[has_mean].max() < 0.01


def test_simulating_like_a_run_is_seeded_marked_and_follows_the_law(data, root):
    for out in "ab":
        succeed("simulate", "--like", "base", "--out", out, "--train-breaths", 30, "--test-breaths", 40)
    assert snapshot(root / "a") == snapshot(root / "b")
    train = pd.read_csv("a/train.csv")
    assert len(train) == 2400
    assert is_on_grid(train.pressure)
    assert not set(train.time_step[train.time_step > 0.5].head(20)) <= set(pd.read_csv(data / "train.csv").time_step)
    succeed("recover", "a/test.csv", "--out", "found.csv")
    found = pd.read_csv("found.csv").merge(pd.read_csv("a/test_answers.csv"), on="id")
    assert len(found) > 300
    np.testing.assert_allclose(found.pressure_x, found.pressure_y, atol=1e-9)
    (root / "a/simulated.json").unlink()
    assert "simulated data" in fail("--input", "a", "--submit")
    succeed("train", "--input", data, "--name", "plain", *TINY, "--no-recover", "--fold", 0)
    assert "no learned lung" in fail("simulate", "--like", "plain", "--out", "c")
