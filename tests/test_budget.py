"""--budget-hours. How well it meets the clock is for benchmarks/budget.py; here, costs are made up."""

import json
from dataclasses import asdict, replace

import pytest
from helpers import fail, succeed
from hypothesis import given, settings
from hypothesis import strategies as st

from ventilator.jobs import budget
from ventilator.jobs.timing import JobCost
from ventilator.runs.folder import Run
from ventilator.settings import PRESETS, SIZES, resolve_settings
from ventilator.stages import sizing

SMALL = ("--width", 8, "--layers", 1, "--batch-size", 8, "--device", "cpu")
TWO_CORES = budget.Machine(lambda threads: ["cpu"] * 2, shares_last_round=True)
TWO_CARDS = budget.Machine(lambda threads: ["cuda:0", "cuda:1"], shares_last_round=False)


@pytest.fixture(scope="module")
def sketch(trained_root):
    base = Run(trained_root / "outputs/base")

    def make(breaths, **overrides):
        data = base.config["data"] | {"train_breaths": breaths, "test_breaths": breaths * 2 // 3}
        request = {"preset": None, "overrides": overrides, "fold_file": None}
        chosen = asdict(resolve_settings("quick", overrides))
        return Run(base.folder, base.config | {"data": data, "request": request, "settings": chosen})

    return make


def price(speed):
    def guess(run):
        step = 1e-3 + run.settings.batch_size * run.settings.layers * run.settings.width**2 / 3e7 / speed
        return JobCost({"network": step, "filler": step, "lung": step / 2, "plain_lung": step / 2}, 1e-3, 2e-4, 3)

    return guess


@settings(max_examples=15)
@given(
    st.integers(500, 100_000), st.floats(0.2, 100), st.sampled_from([1, 300]), st.sampled_from([TWO_CORES, TWO_CARDS])
)
def test_the_chosen_run_fills_its_time(sketch, breaths, hours, speed, machine):
    run = budget.choose_size(sketch(breaths), 3600 * hours, machine, price(speed))
    assert 0.97 < machine.add_up(run, price(speed)(run)) / (3600 * hours) <= 1
    assert machine is TWO_CORES or run.settings.folds % 2 == 0


def test_the_presets_are_sizes_that_get_their_due():
    for name in ("quick", "laptop", "gold"):
        preset = PRESETS[name]
        due = max(least for least in SIZES if least <= preset.steps * preset.batch_size)
        assert SIZES[due] == (preset.width, preset.layers, preset.batch_size, preset.learning_rate), name


def test_more_time_buys_width_then_folds_then_seeds(sketch):
    def choose(hours, speed):
        return budget.choose_size(sketch(75_450), 3600 * hours, TWO_CORES, price(speed)).settings

    tight, night, ample = choose(0.1, 1), choose(10, 1), choose(200, 300)
    assert tight.folds < night.folds == 5 < ample.folds
    assert tight.width < night.width < ample.width == max(SIZES.values()).width
    assert night.seeds == 1 < ample.seeds
    assert tight.lung_share == 0


def test_a_final_fit_gets_a_seed_for_each_card(sketch):
    assert budget.choose_size(sketch(75_450, all_data=True), 600, TWO_CARDS, price(300)).settings.seeds == 2


def test_slower_predicting_than_was_guessed_costs_folds(sketch):
    guessed = budget.choose_size(sketch(75_450), 900, TWO_CORES, price(1))
    measured = replace(price(1)(guessed), a_prediction=6e-3)
    run = budget.share_time(guessed, 900, TWO_CORES, measured)
    assert (guessed.settings.folds, run.settings.folds) == (5, 2)
    assert 890 < TWO_CORES.add_up(run, measured) <= 900


def test_what_the_user_chose_stays(sketch):
    own = sketch(75_450, width=32, folds=3, seeds=2, lung_share=0.5)
    chosen = budget.choose_size(own, 1e6, TWO_CARDS, price(300)).settings
    assert chosen == replace(own.settings, steps=chosen.steps, threads=chosen.threads)


def test_a_budgeted_run_is_saved_resumed_and_reproduced(data, root, monkeypatch):
    def fly(pilot, executor):
        measured = real_flight(replace(pilot, steps=12), executor)
        assert min(*measured.a_step.values(), measured.a_prediction) > 0
        assert set(measured.a_step) == {"plain_lung", "network", "filler", "lung"}
        return replace(measured, a_step={"network": 10})

    real_flight = sizing._fly
    monkeypatch.setattr(sizing, "_fly", fly)
    fixed = ("--folds", 2, "--seeds", 1, "--threads", 1, "--workers", 2)
    command = ("--input", data, *SMALL, *fixed, "--budget-hours", 0.7)
    assert "Stopped at --max-hours" in succeed(*command, "--max-hours", 1e-9)
    folder = root / "outputs/quick-0.7h"
    assert 200 < json.loads((folder / "config.json").read_text())["settings"]["steps"] < 227

    monkeypatch.setattr(sizing, "_fly", None)
    succeed(*command)
    assert "began with --budget-hours 0.7" in fail("--name", folder.name, "--budget-hours", 2)
    succeed("--config", folder / "settings.toml", "--name", "again")
    assert (root / "outputs/again/submission.csv").read_bytes() == (folder / "submission.csv").read_bytes()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (("--budget-hours", 1e-4), "too little for these data"),
        (("--budget-hours", "nan"), "more than 0"),
        (("--budget-hours", 1, "--steps", 9), "chooses the steps"),
        (("--budget-hours", 1, "--fold", 0), "a whole run"),
        (("--budget-hours", 1, "--executor", "slurm"), "local jobs"),
    ],
)
def test_an_impossible_budget_is_refused_and_saves_nothing(data, root, options, reason):
    assert reason in fail("--input", data, "--name", "x", *SMALL, *options)
    assert not list(root.glob("outputs/x/[!.]*"))


def test_a_typed_budget_replaces_a_config_files_steps(data, root):
    (root / "recipe.toml").write_text("steps = 9")
    assert "too little" in fail("--input", data, "--config", "recipe.toml", *SMALL, "--budget-hours", 1e-4)


def test_a_run_without_a_budget_does_not_take_one(root):
    assert "began without a budget" in fail("--name", "base", "--budget-hours", 1)
