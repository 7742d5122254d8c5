"""A fork of the package, edited between commands."""

import shutil
import subprocess
import zipfile

import pytest
from apart import run_apart
from helpers import PROJECT, TINY, launch, read_json, snapshot, wait_until

from ventilator import fingerprints
from ventilator.fingerprints import fingerprint, read_package
from ventilator.runs.code import list_training_edits
from ventilator.runs.folder import Run

TANH = ("models/bilstm.py", "nn.SiLU()", "nn.Tanh()")
SQUARED = ("models/heads.py", "return (centre - pressure).abs()\n", "return (centre - pressure).square()\n")


class Fork:
    """A copy of the package in the current folder, where commands find it first."""

    def __init__(self, root):
        self.root = root
        self.package = shutil.copytree(PROJECT / "src/ventilator", root / "ventilator")

    def edit(self, file, old, new):
        text = (self.package / file).read_text()
        assert old in text
        (self.package / file).write_text(text.replace(old, new))

    __call__ = staticmethod(run_apart)


@pytest.fixture
def fork(root):
    return Fork(root)


def test_harmless_edits_change_nothing(fork, data):
    fork.edit("models/bilstm.py", "    def forward(", "    # a comment\n\n    def  forward(")
    fork.edit("training/loss.py", "The loss, and the MAE.", "Another docstring.")
    fork.edit("models/cnn.py", "nn.ReLU()", "nn.GELU(")
    fork.edit("models/layers.py", "self.size // 2))", "self.size // 2), value=1)")
    fork.edit("registry.py", "steps=0.85", "steps=0.9")
    fork.edit("data/features.py", "def find_feature", "@feature\ndef more(w):\n    return [w.dt]\n\n\ndef find_feature")
    output = fork(0, "run", "--name", "base")
    assert "0 of 2 jobs" in output
    assert "Note" not in output
    fork(0, "predict", "--test", data / "test.csv", "--out", "again.csv")
    assert (fork.root / "again.csv").read_bytes() == (fork.root / "outputs/base/submission.csv").read_bytes()


def test_weights_never_meet_an_edited_model_and_stored_results_still_serve(fork, data):
    shutil.copytree("outputs/base", "outputs/twin")
    before = snapshot(fork.root / "outputs/base")
    fork.edit(*TANH)
    refusal = fork(1, "predict", "--name", "base", "--test", data / "test.csv", "--out", "out.csv")
    assert all(part in refusal for part in ("models/bilstm.py has changed", "--force", "code.zip"))
    assert "would predict" in fork(1, "train", "--input", data, "--name", "x", *TINY, "--warm-start", "base")
    assert snapshot(fork.root / "outputs/base") == before
    assert "edited since" in fork(0, "runs")
    for command in ("compare base twin", "ensemble base twin --name both", "submit --name base --dry-run"):
        assert "earlier code: models/bilstm.py" in fork(0, *command.split())
    fork(0, "report", "--name", "both")
    assert "earlier code" in (fork.root / "outputs/both/report.html").read_text()


def test_training_code_is_never_mixed_and_an_undone_edit_leaves_no_trace(fork, data):
    before = snapshot(fork.root / "outputs/base", "*.safetensors")
    fork.edit(*SQUARED)
    for options in ((), ("--seeds", 2), ("--fold", 0, "--force")):
        assert "models/heads.py has changed" in fork(1, "run", "--name", "base", *options)
    fork(0, "predict", "--test", data / "test.csv", "--out", "out.csv")  # the loss plays no part in predicting
    fork(0, "train", "--name", "base", "--force", "--max-hours", 1e-9)
    fork(0, "train", "--name", "base", "--fold", 0)
    fork.edit(SQUARED[0], SQUARED[2], SQUARED[1])
    assert "has changed" in fork(1, "train", "--name", "base")
    assert "2 of 2 jobs" in fork(0, "train", "--name", "base", "--force")
    assert snapshot(fork.root / "outputs/base", "*.safetensors") == before


@pytest.mark.parametrize(
    "line",
    ["from ventilator.extend import *", "from ventilator.extend import Residual", "from ventilator import extend as e"],
)
def test_a_fingerprint_follows_every_kind_of_import(line):
    text = f"{line}\ndef mine(): return Residual, e.Residual"
    assert "models/layers.py" in fingerprint("ventilator_plugin_x.mine", plugins={"ventilator_plugin_x": text})
    relative = {"ventilator.models.x": "from .layers import Residual\ndef mine(): return Residual"}
    assert "models/layers.py" in fingerprint("ventilator.models.x.mine", plugins=relative)


def test_the_wiring_of_a_folds_models_is_training_code_but_an_unused_model_is_not(root, monkeypatch):
    def list_edits_after(old, new, run):
        texts = read_package() | {"pipeline/recipe.py": read_package()["pipeline/recipe.py"].replace(old, new)}
        with monkeypatch.context() as patch:
            patch.setattr(fingerprints, "read_package", lambda: texts)
            patch.setattr(fingerprints, "_fingerprint", fingerprints._fingerprint.__wrapped__)
            return list_training_edits(run)

    run = Run(root / "outputs/base")
    plain = Run(run.folder, run.config | {"settings": run.config["settings"] | {"recover": False}})
    assert list_edits_after("read_pseudo_labels(), plain_lung", "None, None", plain) == ["pipeline/recipe.py"]
    assert list_edits_after("EASY_WEIGHT = 2", "EASY_WEIGHT = 3", run) == ["pipeline/recipe.py"]
    assert list_edits_after("EASY_WEIGHT = 2", "EASY_WEIGHT = 3", plain) == []


def test_force_discards_nothing_under_code_that_cannot_run(fork):
    before = snapshot(fork.root / "outputs/base")
    fork(1, "train", "--name", "base", "--force", "--executor", "slurm", "--slurm", "time=10:00:00")
    fork.edit("pipeline/recipe.py", "unrecovered + EASY_WEIGHT", "unrecovered + EASY_WIEGHT")
    assert launch("train", "--name", "base", "--force").wait() == 1
    assert snapshot(fork.root / "outputs/base") == before


@pytest.mark.parametrize(
    ("stage", "edit"),
    [
        ("ensemble", ("pipeline/fill.py", "(filler.pressure + pinned) / 2", "filler.pressure")),
        ("run", ("recovery/recover.py", "BUDGET = 60_000", "BUDGET = 2_000")),
    ],
)
def test_edited_recovery_predicts_again_from_the_kept_weights(fork, data, stage, edit):
    run = fork.root / "outputs/base"
    written = {path: path.stat().st_mtime_ns for path in run.rglob("*.safetensors")}
    old = (run / "submission.csv").read_bytes()
    fork.edit(*edit)
    assert f"{edit[0]} changed, so the predictions are made again" in fork(0, stage, "--name", "base")
    assert "Note" not in fork(0, "predict", "--test", data / "test.csv", "--out", "again.csv")
    assert old != (run / "submission.csv").read_bytes() == (fork.root / "again.csv").read_bytes()
    assert {path: path.stat().st_mtime_ns for path in written} == written


def test_a_run_keeps_the_code_that_made_it_though_that_is_edited_meanwhile(fork, data):
    def git(*arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
        return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout

    shutil.copy(PROJECT / ".gitignore", fork.root)
    for command in (("init",), ("add", "ventilator"), ("commit", "-m", "start")):
        git(*command)
    fork.edit(*TANH)
    (fork.package / "models/new.py").write_text("# not yet committed\n")
    used = snapshot(fork.package, "*.py")
    process = launch("train", "--input", data, "--name", "x", *TINY, "--steps", 100, "--workers", 1, "--no-recover")
    wait_until(lambda: list(fork.root.glob("outputs/x/*/*/.progress")))
    git("checkout", "ventilator")
    git("clean", "--force", "ventilator")
    assert process.wait() == 0, process.stdout.read()

    assert read_json("outputs/x/config.json")["commit"] == git("rev-parse", "HEAD").strip()
    git("apply", "outputs/x/changes.patch")
    assert snapshot(fork.package, "*.py") == used
    assert zipfile.ZipFile("outputs/x/code.zip").read("ventilator/models/bilstm.py") == used["models/bilstm.py"]
    fork(0, "predict", "--name", "x", "--test", data / "test.csv", "--out", "out.csv")
