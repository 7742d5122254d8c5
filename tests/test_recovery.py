import itertools
import shutil
from dataclasses import replace

import numba
import numpy as np
import pandas as pd
import pytest
from helpers import edit_data, fail, simulate, snapshot, succeed
from hypothesis import given, settings
from hypothesis import strategies as st

from ventilator.data.breaths import Breaths, read_breaths
from ventilator.data.grid import GRID_STEP, is_on_grid, to_level, to_pressure
from ventilator.data.law import compute_share, snap_to_ticks
from ventilator.recovery.clues import BOUND, GAP_MEAN, SIDE
from ventilator.recovery.precision import undo_rounding
from ventilator.recovery.recover import RECOVERY_STEPS, Guess, recover_pressures
from ventilator.recovery.search import solve_levels
from ventilator.simulation.marked_files import write_simulated

SEEDS = st.integers(0, 10**6)
solve = numba.njit(solve_levels.py_func)


def judge(breaths, chosen=None, guess=None):
    """The share of scored rows recovered, and the share of those that is wrong."""
    chosen = np.arange(len(breaths)) if chosen is None else chosen
    rows, scored = breaths.locate_scored(chosen, RECOVERY_STEPS)
    level = recover_pressures(replace(breaths, pressure=np.empty(0)), chosen, guess).level
    assert (level[~scored] == -1).all()
    wrong = (level != to_level(breaths.pressure[rows]))[level >= 0]
    return len(wrong) / scored.sum(), wrong.sum() / max(len(wrong), 1)


def resave(breaths, style):
    def convert(values):
        if style.startswith("float32"):
            return values.astype(np.float32).astype(str if style.endswith("text") else float).astype(float)
        return np.char.mod(style, values).astype(float)

    return replace(breaths, u_in=convert(breaths.u_in), time_step=convert(breaths.time_step))


@settings(max_examples=6)
@given(SEEDS)
def test_recovery_undoes_the_simulator(seed):
    share, wrong = judge(simulate(300, seed))
    assert share > 0.74
    assert wrong <= 0.0005


@pytest.mark.parametrize(
    ("style", "least"),
    [("%.15g", 0.74), ("%.10g", 0.72), ("float32", 0.65), ("float32 text", 0.65), ("%.6f", 0.5), ("%.2f", 0)],
)
def test_rounding_costs_rows_but_adds_no_wrong_ones(style, least):
    share, wrong = judge(resave(simulate(200, seed=5), style))
    assert share >= least
    assert wrong <= 0.0005


@settings(max_examples=8)
@given(SEEDS, st.sampled_from(["scaled", "jittered", "constant", "stretched"]))
def test_other_rigs_yield_nothing(seed, change):
    breaths, random = simulate(30, seed), np.random.default_rng(seed)
    edits = {
        "scaled": {"u_in": breaths.u_in * random.uniform(0.9, 0.99)},
        "jittered": {"u_in": breaths.u_in + random.uniform(0, 1e-4, len(breaths.u_in))},
        "constant": {"u_in": random.uniform(1, 99, 30).repeat(80)},
        "stretched": {"time_step": breaths.time_step * 1.01},
    }
    share, wrong = judge(replace(breaths, **edits[change]))
    assert wrong == 0
    assert share == 0 or change == "stretched"  # without an integral term, time plays no part


@pytest.mark.parametrize(("offset", "gain"), [(0.0, 0.015), (3.0, -0.1)])
def test_a_good_guess_recovers_more_and_a_bad_one_does_no_harm(offset, gain):
    breaths = simulate(200, seed=2)
    every = np.arange(200)
    truth = breaths.pressure[breaths.locate(every, RECOVERY_STEPS)[0]]
    pressure = truth + offset + np.random.default_rng(0).laplace(0, 0.1, truth.shape)
    guess = Guess(pressure, np.full(truth.shape, 0.1), recover_pressures(breaths, every).level)
    share, wrong = judge(breaths, guess=guess)
    assert share > judge(breaths)[0] + gain
    assert wrong <= 0.0005


def test_a_clipped_step_after_a_recovered_one_is_bounded():
    breaths, every = simulate(300, seed=3), np.arange(300)
    found = recover_pressures(breaths, every)
    truth = breaths.pressure[breaths.locate(every, RECOVERY_STEPS)[0]]
    margin = (truth - found.clues[..., BOUND]) * found.clues[..., SIDE]
    checked = margin[(np.roll(found.level, 1, axis=1) >= 0) & ~np.isnan(margin)]
    assert len(checked) > 200
    assert np.mean(checked > -1e-3) > 0.85  # the rest were pushed to 0 by noise


def test_each_breaths_precision_is_its_own():
    values = np.array([[12.345678912345678, 0.5], [12.34567891, 0.083334006], [12.25, 3.5]])
    assert undo_rounding(values)[1][:, 0] == pytest.approx([5e-16, 5e-9, 5e-3], rel=1e-3, abs=1e-20)


@given(SEEDS, st.sampled_from(["%.12g", "%.8g", "%.7g", "%.6f", "%.3f", "float32", "float32 text"]))
def test_the_slack_covers_the_rounding(seed, style):
    breaths = simulate(5, seed)
    restored, slack = undo_rounding(resave(breaths, style).u_in.reshape(5, 80)[:, :30])
    assert (np.abs(restored - breaths.u_in.reshape(5, 80)[:, :30]) <= slack * 1.001 + 1e-14).all()


def test_breaths_without_a_setting_give_their_shape():
    breaths, every = simulate(1000, seed=4), np.arange(1000)
    found = recover_pressures(breaths, every)
    offsets = found.shape - breaths.cut_labels(every, RECOVERY_STEPS)
    offsets = offsets[~np.isnan(offsets).all(axis=1)]
    assert len(offsets) > 8
    assert (np.nanmax(offsets, axis=1) - np.nanmin(offsets, axis=1)).max() < 1e-4


def test_the_command_writes_only_recovered_rows(data, tmp_path):
    assert "Recovered" in succeed("recover", data / "test.csv", "--out", tmp_path / "found.csv")
    found = pd.read_csv(tmp_path / "found.csv").merge(pd.read_csv(data / "test_answers.csv"), on="id")
    assert len(found) > 400
    np.testing.assert_allclose(found.pressure_x, found.pressure_y, atol=1e-9)
    other = edit_data(data, tmp_path / "other", test=lambda f: f.assign(u_in=f.u_in * 0.93))
    assert "Recovered nothing" in succeed("recover", other / "test.csv", "--out", tmp_path / "found.csv")
    assert (tmp_path / "found.csv").read_text() == "id,pressure\n"
    assert "is the input file" in fail("recover", other / "test.csv", "--out", other / "test.csv")


def test_simulate_is_seeded_and_never_overwrites_other_data(data, tmp_path):
    for name in "ab":
        succeed("simulate", "--out", tmp_path / name, "--train-breaths", 9, "--test-breaths", 4, "--seed", 3)
    assert snapshot(tmp_path / "a") == snapshot(tmp_path / "b")
    train, test = pd.read_csv(tmp_path / "a/train.csv"), pd.read_csv(tmp_path / "a/test.csv")
    assert list(train) == ["id", "breath_id", "R", "C", "time_step", "u_in", "u_out", "pressure"] == [*test, "pressure"]
    assert (len(train), len(test), is_on_grid(train.pressure)) == (720, 320, True)
    assert not set(train.breath_id) & set(test.breath_id)
    assert "left alone" in fail("simulate", "--out", data)
    (tmp_path / "a/train.csv").write_bytes((data / "train.csv").read_bytes())
    assert "left alone" in fail("simulate", "--out", tmp_path / "a")


def test_an_interrupted_simulation_gives_no_right_to_overwrite(data, tmp_path):
    def interrupt(count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_simulated(tmp_path, 5, 5, 0, interrupt)
    assert snapshot(tmp_path) == {}
    shutil.copy(data / "train.csv", tmp_path)
    assert "left alone" in fail("simulate", "--out", tmp_path)


def test_simulated_files_are_known_without_their_marker(tmp_path):
    write_simulated(tmp_path, 5, 5, 0)
    (tmp_path / "simulated.json").unlink()
    assert "simulated data" in fail("--input", tmp_path, "--root", tmp_path, "--submit")


@given(SEEDS, st.integers(2, 3))
def test_the_solver_agrees_with_brute_force(seed, count):
    random = np.random.default_rng(seed)
    weights, centres = random.uniform(-1, 1, count), random.uniform(100, 800, count).round()
    scales = np.full(count, 0.25)  # so that the search reaches 15 levels to each side
    candidates = centres + np.array(list(itertools.product(range(-15, 16), repeat=count)))
    total = candidates[random.integers(len(candidates))] @ weights + random.choice([0, 1e-3])
    tolerance = random.choice([1e-12, 1e-6])
    hits = candidates[np.abs(candidates @ weights - total) <= tolerance]
    levels, chance = solve(weights, total, tolerance, centres, scales, 10_000)
    if len(hits):
        priors = (0.25 / (2 * (0.25 + np.abs(hits - centres)) ** 2)).prod(axis=1)
        accident = tolerance / np.linalg.norm(weights * scales)
        assert levels.tolist() == hits[priors.argmax()].tolist()
        assert chance == pytest.approx((accident + priors.sum() - priors.max()) / priors.max(), rel=1e-3)
    else:
        assert chance == 1


def test_a_gaps_mean_is_weighted_as_the_integral_weighs_it():
    time = snap_to_ticks(np.arange(30) * 0.033 + np.random.default_rng(0).uniform(0, 1e-3, 30))
    pressure = to_pressure(np.random.default_rng(1).integers(150, 200, 30))
    pressure[8:22] += 300 * GRID_STEP  # far above the target, so that the controller rests for a long gap
    share = np.append(0, compute_share(np.diff(time)))
    integrals = itertools.accumulate(range(30), lambda old, i: old + share[i] * (20 - pressure[i] - old), initial=0.3)
    u_in = (3 * (20 - pressure) + 0.5 * np.array(list(integrals))[1:]).clip(0)
    one = np.ones(1)
    breath = Breaths(one, one, one, np.array([0, 30]), np.arange(30), time, u_in, np.zeros(30, np.int8), pressure)
    found = recover_pressures(breath, np.arange(1))
    gap = np.flatnonzero(found.level[0, 1:30] < 0) + 1
    assert gap.tolist() == list(range(8, 22))
    expected = np.average(pressure[gap], weights=(share / np.cumprod(1 - share))[gap])
    np.testing.assert_allclose(found.clues[0, gap, GAP_MEAN], expected, rtol=1e-5)


def test_real_breaths_are_recovered(real_data):
    breaths = read_breaths(real_data / "train.csv", True)
    for version, least in ((breaths, 0.8), (resave(breaths, "%.10g"), 0.8), (resave(breaths, "float32 text"), 0.74)):
        assert judge(version, np.flatnonzero(breaths.lengths == 80))[0] >= least
        assert judge(version)[1] <= 0.0001


def test_simulated_breaths_resemble_real_ones(real_data):
    real, fake = read_breaths(real_data / "train.csv", True), simulate(4000, seed=0)

    def describe(breaths):
        rows = breaths.scored_rows
        owner = breaths.find_owners(rows)
        frame = pd.DataFrame({"pressure": breaths.pressure[rows], "u_in": breaths.u_in[rows]})
        return frame.groupby([breaths.R[owner], breaths.C[owner]]).agg(["mean", "std"]).to_numpy()

    ratios = describe(fake) / describe(real)
    np.testing.assert_allclose(ratios[:, :2], 1, atol=0.25)
    np.testing.assert_allclose(ratios[:, 2:], 1, atol=0.45)
