"""Config files, plugins, sweeps, imports, exports and partial results."""

import shlex
import shutil
import struct
import tomllib

import numpy as np
import pandas as pd
import pytest
from apart import run_apart
from helpers import (
    PROJECT,
    TINY,
    edit_data,
    fail,
    launch,
    list_runs,
    read_json,
    snapshot,
    succeed,
    to_float16,
    wait_until,
)
from optuna import create_study
from tensorboardX.proto.event_pb2 import Event

import ventilator
from ventilator.jobs import local
from ventilator.jobs.local import Outcome
from ventilator.jobs.search_space import SearchSpace
from ventilator.jobs.trials import Trial

PLUGIN = """
import pathlib
from torch import nn
from ventilator.extend import Backbone, Head, backbone, feature, head

pathlib.Path("executed").touch()

@feature
def cubed(w):
    return [w.u_in**3]

@backbone("dense")
class Dense(Backbone):
    def __init__(self, feature_count, settings):
        super().__init__()
        self.width = settings.width
        self.layer = nn.Linear(feature_count, self.width)

    def forward(self, features, real):
        return self.layer(features).relu()

@head("huber")
class Huber(Head):
    def compute_loss(self, centre, outputs, pressure):
        return nn.functional.huber_loss(centre, pressure, reduction="none")
"""
SWEEP = """
steps = 60
width = 8
layers = 1
folds = 2
fold = [0]
recover = false
trials = 7
[search]
learning_rate = { low = 1e-5, high = 0.05, log = true }
drop_features = [[], ["pace", "lags"]]
"""


def test_a_runs_settings_reproduce_it_byte_for_byte(root):
    succeed("ensemble", "--method", "mean")
    succeed("run", "--config", "outputs/base/settings.toml", "--name", "again")
    for pattern in ("*.safetensors", "*.parquet", "*.csv", "*.toml"):
        assert snapshot(root / "outputs/again", pattern) == snapshot(root / "outputs/base", pattern)


def test_the_command_line_beats_the_config_and_runs_prints_options_to_paste(data, root):
    (root / "mine.toml").write_text('steps = 5\nwidth = 12\nrecover = false\nfold = [0]\ndrop_features = ["pace"]')
    succeed("folds", "--input", data, "--name", "x", "--config", "mine.toml", "--steps=7", "--recover")
    settings = read_json("outputs/x/config.json")["settings"]
    assert (settings["steps"], settings["width"], settings["recover"]) == (7, 12, True)
    assert "pace" not in settings["features"]
    succeed("folds", "--input", data, "--name", "pasted", *shlex.split(list_runs("settings")["x"]))
    assert read_json("outputs/pasted/config.json")["settings"] == settings


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("stepz = 3", "'stepz'"),
        ("steps = ", "not a TOML"),
        ('steps = "many"', "--steps"),
        ("submit = true", "'submit'"),
    ],
)
def test_a_bad_config_says_why(root, text, part):
    (root / "mine.toml").write_text(text)
    assert part in fail("run", "--config", "mine.toml")


@pytest.mark.parametrize("recipe", sorted(path.stem for path in PROJECT.glob("recipes/*.toml")))
def test_each_published_recipe_trains(data, root, recipe):
    options = ("--input", data, *TINY, "--steps", 2, "--fold", 0, "--no-recover")
    assert "fold0/seed0 finished" in succeed("train", "--config", PROJECT / f"recipes/{recipe}.toml", *options)
    assert (root / "outputs" / recipe / "config.json").exists()


def test_a_plugin_adds_parts_and_runs_only_when_named(data, root):
    (root / "idea.py").write_text(PLUGIN)
    parts = ("--plugin", "idea.py", "--add-features", "cubed", "--backbone", "dense", "--head", "huber")
    run_apart(0, "run", "--input", data, "--name", "idea", *TINY, *parts)
    assert len(read_json("outputs/idea/config.json")["feature_probe"]) == 49
    (root / "executed").unlink()
    predict = ("predict", "--name", "idea", "--test", data / "test.csv", "--out", "out.csv")
    assert "--plugin" in run_apart(1, *predict)
    recipe = root / "outputs/idea/settings.toml"
    recipe.write_text(recipe.read_text().replace(str(root / "idea.py"), "plugins/idea.py"))
    assert "inside the run" in run_apart(1, "train", "--config", recipe, "--name", "y")
    assert "Note" not in run_apart(0, "ensemble", "idea", "base", "--name", "both")
    assert not (root / "executed").exists()

    (root / "idea.py").write_text(PLUGIN.replace("relu", "tanh"))
    assert "plugin idea.py has changed" in run_apart(1, *predict, "--plugin", "idea.py")
    run_apart(0, *predict, "--plugin", "outputs/idea/plugins/idea.py")
    assert (root / "out.csv").read_bytes() == (root / "outputs/idea/submission.csv").read_bytes()


@pytest.mark.parametrize(("body", "part"), [("w.u_in", "list of arrays"), ("[w.u_in * w.phase]", "not finite")])
def test_a_faulty_feature_is_named(data, root, body, part):
    (root / "bad.py").write_text(f"from ventilator.extend import feature\n@feature\ndef bad(w): return {body}")
    output = run_apart(1, "features", "--input", data, "--plugin", "bad.py", "--add-features", "bad")
    assert "Feature bad" in output
    assert part in output


def test_finished_folds_serve_at_once(data, root):
    out = succeed("run", "--input", data, "--name", "half", *TINY, "--steps", 40, "--fold", 1)
    assert "fold1/seed0 network, step 40: training MAE" in out
    score = read_json("outputs/half/fold1/seed0/done.json")["score"]
    assert f"MAE on fold 1: {score['network_mae']:.4f} network alone" in out
    assert (list_runs("scored folds"), next(iter(list_runs("state")))) == ({"half": "1", "base": "all"}, "half")
    assert list_runs("with recovery")["half"] == f"{score['mae']:.4f}"
    table = succeed("compare", "base", "half", "base")
    assert "On fold 1 alone" in table
    assert f"{read_json('outputs/base/metrics.json')['cv']['folds']['1']['mae']:.4f}" in table
    succeed("report", "--name", "half")
    assert "finished folds are shown: 1" in (root / "outputs/half/report.html").read_text()


def test_the_curves_are_also_tensorboard_events(root):
    (path,) = root.glob("outputs/base/fold0/seed0/events.out.tfevents.*.network")
    content, points = path.read_bytes(), []
    while content:
        (length,) = struct.unpack("<Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        points += [(event.step, v.simple_value) for v in event.summary.value if v.tag == "network/validation_mae"]
    history = read_json(path.parent / "history.json")["network"]
    np.testing.assert_allclose(points, [(point["step"], point["validation"]) for point in history], rtol=1e-6)


def test_a_sweep_survives_a_kill_and_leaves_its_best_trial_as_a_config(data, root):
    (root / "rates.toml").write_text(SWEEP)
    command = ("sweep", "rates.toml", "--name", "s", "--input", data)
    process = launch(*command)
    wait_until(lambda: list(root.glob("outputs/s/trials/2/*/*/.progress")))
    process.kill()
    process.communicate()
    drawn = read_json("outputs/s/trials/2/config.json")["settings"]
    out = succeed(*command)
    assert "7 of 7 trials" not in out
    assert "flatters" in out
    assert read_json("outputs/s/trials/2/config.json")["settings"] == drawn
    assert list(list_runs("state")) == ["base"]
    assert (root / "outputs/s/sweep.png").read_bytes().startswith(b"\x89PNG")

    scores = {path.parts[-4]: read_json(path)["score"]["mae"] for path in root.glob("outputs/s/trials/*/*/*/done.json")}
    best = tomllib.loads((root / "outputs/s/best.toml").read_text())
    winner = read_json(f"outputs/s/trials/{min(scores, key=scores.get)}/config.json")["settings"]
    assert best["learning_rate"] == winner["learning_rate"]
    assert f"{min(scores.values()):.4f}" in succeed(
        "run", "--config", "outputs/s/best.toml", "--fold", 0, "--threads", 1
    )
    assert "--steps 60" in fail(*command, "--steps", 9)


def test_the_first_trials_cover_each_range():
    space, study = (
        SearchSpace({"mixup": {"low": 0, "high": 1}, "steps": {"low": 10, "high": 10**6, "log": True}}),
        create_study(),
    )
    drawn = [space.draw(study, study.trials[number]) for number in [study.ask().number for _ in range(5)]]
    assert sorted(each["mixup"] for each in drawn) == pytest.approx([0.1, 0.3, 0.5, 0.7, 0.9])
    assert sorted(len(str(each["steps"])) for each in drawn) == [2, 3, 4, 5, 6]


def test_a_poor_trial_is_stopped_early(data, root, monkeypatch):
    def run_in_order(work, *_):
        for number, trial in enumerate(work):
            monkeypatch.setattr(Trial, "_draw_values", fix_rate(1e-8 if number == 3 else 0.02))
            trial("cpu")
        return [Outcome()] * len(work)

    def fix_rate(rate, draw=Trial._draw_values):
        return lambda trial: draw(trial) | {"learning_rate": rate}

    (root / "rates.toml").write_text(SWEEP)
    monkeypatch.setattr(local, "run_locally", run_in_order)
    assert "Trial 3 stopped early" in succeed("sweep", "rates.toml", "--input", data, "--trials", 4)
    assert len(read_json("outputs/rates/trials/3/fold0/seed0/history.json")["network"]) == 6


@pytest.mark.parametrize(
    ("line", "part"),
    [("", "[search]"), ("wdth = [8]", "'wdth'"), ("width = [8, 9]", "multiple of 4"), ("mixup = {low = 1}", "range")],
)
def test_a_bad_search_is_refused_before_any_trial(data, root, line, part):
    (root / "s.toml").write_text(f"[search]\n{line}")
    assert part in fail("sweep", "s.toml", "--input", data)
    assert not (root / "outputs/s").exists()


@pytest.fixture
def theirs(data, root):
    """A good outside model's files: the truth, blurred."""
    for name, source in (("oof", "train"), ("sub", "test_answers")):
        frame = pd.read_csv(data / f"{source}.csv")[["id", "pressure"]]
        frame.pressure += 0.4 + np.random.default_rng(0).normal(0, 0.1, len(frame))
        frame[::-1].to_csv(f"{name}.csv", index=False)
    return "import", "--input", data, "--name", "theirs", "--test", "sub.csv"


def test_imported_predictions_are_lifted_and_serve_like_a_run(data, root, theirs):
    assert "not ours to vouch for" in succeed(*theirs, "--oof", "oof.csv")
    cv = read_json("outputs/theirs/metrics.json")["cv"]
    assert cv["network_mae"] == pytest.approx(0.4, abs=0.02)
    assert cv["recovered_share"] > cv["recovered_without_model_share"] > 0.7
    assert cv["mae"] < 0.7 * 0.4 * (1 - cv["recovered_share"])  # pinning removes much of the offset
    for command in ("runs", "compare base theirs", "ensemble base theirs --name both", "submit --name both --dry-run"):
        assert "not ours to vouch for" in succeed(*command.split())
    succeed("report", "--name", "theirs")
    assert "no models" in fail("predict", "--name", "both", "--test", data / "test.csv", "--out", "out.csv")
    assert "only copy" in fail(*theirs)
    assert "No CV" in succeed(*theirs, "--force", "--no-recover")
    assert "holds trained models" in fail(*theirs, "--name", "base", "--force")


@pytest.mark.parametrize(
    ("edit", "part"),
    [(lambda f: f[1:], "lacks 1 ids"), (lambda f: f.assign(id=f.id + 1), "1601 is not an id")],
)
def test_an_import_with_other_ids_is_refused_by_name(root, theirs, edit, part):
    edit(pd.read_csv("sub.csv")).to_csv("sub.csv", index=False)
    assert part in fail(*theirs)
    assert not (root / "outputs/theirs").exists()


def test_an_import_beside_a_rounded_training_file_is_still_recovered(data, root, theirs):
    half = edit_data(data, root / "half", train=to_float16)
    succeed(*theirs, "--input", half)
    assert read_json("outputs/theirs/metrics.json")["test"]["recovered_share"] > 0.7


def test_a_poor_lung_does_not_spoil_a_good_import(data, root, theirs):
    train = pd.read_csv(data / "train.csv")
    train.assign(pressure=train.pressure + 0.05).to_csv("oof.csv", index=False)
    succeed(*theirs, "--oof", "oof.csv")
    cv = read_json("outputs/theirs/metrics.json")["cv"]
    assert cv["mae"] < cv["network_mae"] * (1 - cv["recovered_share"])  # the gaps are better than they were given


def test_the_export_is_the_cv_and_can_be_imported_but_labels_cannot(data, root, theirs):
    succeed("export", "--out", "rows.csv")
    rows = pd.read_csv("rows.csv")
    cv = read_json("outputs/base/metrics.json")["cv"]
    assert (rows.predicted - rows.pressure).abs().mean() == pytest.approx(cv["mae"])
    assert (rows.network - rows.pressure).abs().mean() == pytest.approx(cv["network_mae"])
    assert ((rows.expected_error == 0) == (rows.source >= 2)).all()
    train = pd.read_csv(data / "train.csv").query("u_out == 0").merge(pd.read_csv("outputs/base/folds.csv"))
    pd.testing.assert_frame_equal(rows[list(train)], train)
    pd.testing.assert_frame_equal(ventilator.load_run("outputs/base").oof(), rows, check_dtype=False)
    succeed(*theirs, "--oof", "rows.csv", "--no-recover")
    assert read_json("outputs/theirs/metrics.json")["cv"]["mae"] == pytest.approx(cv["mae"])
    assert "are the labels" in fail(*theirs, "--oof", data / "train.csv")


def test_python_trains_and_recovers(data, root, capsys):
    shutil.rmtree("outputs/base/fold1")
    run = ventilator.run(input=data, root=root, name="base", fold=[1], recover=True)
    assert "fold1/seed0 finished" in capsys.readouterr().out
    assert run.metrics["cv"]["rows"] == len(run.oof())
    with pytest.raises(ventilator.UserError, match=r"^Run base began with --steps 8, not 9"):
        ventilator.run(name="base", steps=9)
    assert run.score() == run.metrics["cv"]
    assert ventilator.command("compare", "base", "base", fold=[1])["base"]["first"] == pytest.approx(
        run.score()["folds"]["1"]["mae"]
    )
    test = pd.read_csv(data / "test.csv").sample(frac=1, random_state=0)
    found = ventilator.recover(test)
    assert len(found) > 400
    pd.testing.assert_frame_equal(found, pd.read_csv(data / "test_answers.csv").loc[found.index])
