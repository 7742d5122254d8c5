from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import fail, simulate, succeed
from hypothesis import given
from hypothesis import strategies as st

from ventilator.data.breaths import choose_window, read_breaths
from ventilator.data.features import FEATURES, compute_features, cut_window, probe_features
from ventilator.data.folds import read_folds, split_breaths
from ventilator.data.grid import is_on_grid, snap_to_grid
from ventilator.data.phase import compute_tail, find_phase
from ventilator.errors import UserError

BREATHS = simulate(40, seed=1)
EVERY = np.arange(40)


def test_features_match_a_slow_reference():
    def column(name, index):
        return compute_features(BREATHS, EVERY, 32, [name])[..., index]

    u_in, time = BREATHS.u_in.reshape(40, 80)[:, :32], BREATHS.time_step.reshape(40, 80)[:, :32]
    for b in EVERY:
        total = volume = 0
        for step in range(32):
            total += u_in[b, step]
            volume += u_in[b, step] * (time[b, max(step, 1)] - time[b, max(step, 1) - 1])
        assert column("starter", 3)[b, -1] == pytest.approx(total, rel=1e-5)
        assert column("volume", 0)[b, -1] == pytest.approx(volume, rel=1e-5)
    np.testing.assert_allclose(column("lags", 1)[:, 2:], u_in[:, :-2], rtol=1e-6)
    np.testing.assert_allclose(column("differences", 0)[:, 1:], np.diff(u_in), atol=1e-4)


@given(st.lists(st.integers(0, 39), min_size=1, max_size=9))
def test_a_breaths_features_depend_neither_on_its_company_nor_on_its_labels(chosen):
    together = compute_features(BREATHS, EVERY, 32, list(FEATURES))
    blind = replace(BREATHS, pressure=np.empty(0))
    assert np.array_equal(compute_features(blind, np.array(chosen), 32, list(FEATURES)), together[chosen])


@given(st.integers(1, 31))
def test_short_breaths_are_padded_as_breathing_out(length):
    short = replace(BREATHS, starts=np.array([0, length]), breath_id=EVERY[:1])
    window = cut_window(short, EVERY[:1], 32)
    assert window.real.sum() == length
    assert window.u_out[0, length:].all()
    assert not window.u_in[0, length:].any()
    assert np.isfinite(compute_features(short, EVERY[:1], 32, list(FEATURES))).all()


def test_the_phase_reproduces_the_tail():
    phase = find_phase(BREATHS, EVERY)
    known = ~np.isnan(phase)
    assert 0.8 < known.mean() < 1
    tails = compute_tail(BREATHS.time_step.reshape(40, 80)[:, 60:] + phase[:, None])
    np.testing.assert_allclose(tails[known], BREATHS.u_in.reshape(40, 80)[known, 60:], atol=1e-9)


def test_the_window_comes_from_the_data():
    assert (choose_window(BREATHS, False), choose_window(BREATHS, True)) == (32, 80)
    u_out = BREATHS.u_out.copy()
    u_out[80 + 44] = 0
    assert choose_window(replace(BREATHS, u_out=u_out), False) == 45
    with_a_long_one = replace(BREATHS, starts=np.delete(BREATHS.starts, range(1, 12)))
    assert (choose_window(with_a_long_one, False), choose_window(with_a_long_one, True)) == (32, 80)


def test_the_probe_notices_a_changed_feature(monkeypatch):
    before = probe_features(["volume"])
    original = FEATURES["volume"]
    monkeypatch.setitem(FEATURES, "volume", lambda w: [1.01 * column for column in original(w)])
    assert not np.allclose(before, probe_features(["volume"]), rtol=1e-3)


def test_the_grid_is_the_competitions():
    published = -1.895744294564641 + np.arange(950) * 0.07030214545121005
    np.testing.assert_allclose(snap_to_grid(published + 0.03), published, atol=1e-11)
    assert is_on_grid(published.round(2))
    assert not is_on_grid(published + 0.02)


@given(st.integers(2, 7), st.integers(0, 99))
def test_folds_are_even_and_seeded(count, seed):
    folds = split_breaths(EVERY * 3, count, seed)
    assert np.ptp(np.bincount(folds, minlength=count)) <= 1
    assert np.array_equal(folds, split_breaths(EVERY * 3, count, seed))
    assert not np.array_equal(folds, split_breaths(EVERY * 3, count, seed + 1))


@pytest.mark.parametrize(
    ("rows", "problem"),
    [("1,0\n2,1\n", "no fold to 1"), ("1,0\n2,1\n3,0\n3,1\n", "two folds"), ("1,1\n2,3\n3,1\n", "0, 1, 2")],
)
def test_a_bad_fold_file_is_refused(tmp_path, rows, problem):
    (tmp_path / "mine.csv").write_text("breath_id,fold\n" + rows)
    with pytest.raises(UserError, match=problem):
        read_folds(tmp_path / "mine.csv", np.array([1, 2, 3]))


def test_a_fold_file_may_say_kfold_and_count_from_one(tmp_path):
    (tmp_path / "mine.csv").write_text("breath_id,KFold\n1,2\n2,1\n3,2\n")
    assert read_folds(tmp_path / "mine.csv", np.array([1, 2, 3])).tolist() == [1, 0, 1]


def test_folds_are_stored_and_can_be_brought(data, tmp_path):
    succeed("folds", "--input", data, "--root", tmp_path)
    (stored,) = (tmp_path / "folds").iterdir()
    mine = pd.read_csv(stored).assign(fold=np.arange(60) % 3)
    assert mine.breath_id.tolist() == read_breaths(data / "train.csv", True).breath_id.tolist()
    mine[::-1].to_csv(tmp_path / "mine.csv", index=False, sep=";")
    succeed("folds", "--input", data, "--root", tmp_path, "--name", "own", "--fold-file", tmp_path / "mine.csv")
    succeed("features", "--root", tmp_path, "--name", "own")
    assert pd.read_csv(tmp_path / "outputs/own/folds.csv").equals(mine)
    assert "fewer than the 61 folds" in fail("folds", "--input", data, "--root", tmp_path, "--folds", 61)
