"""Which code each of a run's steps was made by, and whether that is still the code at hand."""

import shlex
from contextlib import suppress
from pathlib import Path

import numpy as np

from ventilator.data.features import name_features, probe_features
from ventilator.errors import UserError
from ventilator.fingerprints import Fingerprint, fingerprint, list_changes
from ventilator.plugins import LOADED, name_module, read_plugin
from ventilator.registry import find_backbone, find_head
from ventilator.runs.folder import Job, Run
from ventilator.settings import Settings

PREDICTING = (
    "pipeline.inference.Predictor",
    "recovery.trust.recovery_is_right",
    "recovery.trust.is_too_rounded_to_tell",
)
LIFTING = (
    "pipeline.lift.lift_predictions",
    "pipeline.lift.learn_lung",
    "pipeline.lift.measure_miss",
    "pipeline.lift.weigh_lung",
    "recovery.trust.is_too_rounded_to_tell",
    "recovery.trust.recovery_is_right",
)
ENSEMBLING = ("ensemble.gather_out_of_fold", "ensemble.gather_test", "score.score_out_of_fold")


def name_parts(settings: Settings) -> list[str]:
    """The definitions that the settings choose by name."""
    chosen = (find_backbone(settings.backbone), find_head(settings.head))
    return [*(entry.full_name for entry in chosen), *name_features(settings.features)]


def fingerprint_training(run: Run) -> dict[str, Fingerprint]:
    """By model. Recovery is left out: what it finds is data to the models, and true whatever the code."""
    try:
        parts = name_parts(run.settings)
    except UserError:  # its plugins are not loaded; their text is still read, and never executed
        parts = run.config.get("parts", [])
    texts = {}
    for path in map(Path, run.config.get("plugins", ())):
        for place in (run.folder / "plugins" / path.name, path):
            if name_module(path) not in LOADED and place.is_file():
                texts[name_module(path)] = read_plugin(place).text
    roots = ["ventilator.data.features.compute_features", "ventilator.data.breaths.choose_window", *parts]
    recipes = {
        "plain_lung": ["ventilator.pipeline.lung_training.train_plain_lung"],
        "network": ["ventilator.pipeline.recipe.train_network", *roots],
        "filler": ["ventilator.pipeline.recipe.train_filler", find_head("point").full_name, *roots],
        "lung": ["ventilator.pipeline.lung_training.train_lung"],
    }
    wiring = ("ventilator.pipeline.recipe.train_models",)  # it names every model, and a run may lack some
    return {
        model: fingerprint(*recipes[model], skip=("recovery",), plugins=texts, shallow=wiring)
        for model in run.settings.count_steps()
    }


def fingerprint_predicting(run: Run) -> Fingerprint:
    names = LIFTING if run.kind == "imported" else PREDICTING
    return fingerprint(*(f"ventilator.{name}" for name in names), skip=() if run.recovers else ("recovery",))


def fingerprint_ensembling(run: Run) -> Fingerprint:
    names = (*ENSEMBLING, "blend.blend_predictions") if run.kind == "blend" else ENSEMBLING
    return fingerprint(
        *(f"ventilator.pipeline.{name}" for name in names), "ventilator.data.predictions.make_submission"
    )


def list_training_edits(run: Run) -> list[str]:
    """The files in which the code that trained this run has changed."""
    now = fingerprint_training(run) if run.code else {}
    return sorted({file for model in run.code.keys() & now for file in list_changes(run.code[model], now[model])})


def list_predicting_edits(job: Job) -> list[str]:
    """For a finished job."""
    then = (job.read_receipt() or {}).get("predicted_by")
    return list_changes(then, fingerprint_predicting(job.run)) if then else []


def list_edits(run: Run) -> list[str]:
    """The files in which any code behind the run's stored results has changed."""
    then = run.read_metrics().get("made_by")
    edits = list_changes(then, fingerprint_ensembling(run)) if then else []
    for leaf in run.list_leaves():
        edits += list_training_edits(leaf)
        edits += [file for job in leaf.jobs for file in list_predicting_edits(job)]
    return sorted(set(edits))


def describe_edits(run: Run) -> str | None:
    """A notice for wherever stored results are shown."""
    if edits := list_edits(run):
        return f"The stored results of run {run.name} are those of earlier code: {', '.join(edits)} changed since."
    return None


def features_behave_the_same(run: Run) -> bool:
    then, now = run.config["feature_probe"], probe_features(run.settings.features)
    return len(then) == len(now) and np.allclose(then, now, rtol=1e-3, atol=1e-4)


def require_plugins(run: Run) -> None:
    """A run names the plugins that it needs, but only its user may have them executed."""
    paths = run.config.get("plugins", ())
    with suppress(UserError):
        name_parts(run.settings)
        return
    if paths:
        raise UserError(
            f"Run {run.name} uses a plugin, which is only executed if you name it. Add --plugin {shlex.join(paths)} "
            f"(in Python, plugin=...), or name the copy in {run.folder / 'plugins'}."
        )
    name_parts(run.settings)


def refuse_other_code(run: Run, problem: str) -> UserError:
    what = ", ".join(list_training_edits(run))
    if not what:
        what = "The model's code" if features_behave_the_same(run) else "The features' code"
    advice = "Use another --name for the new code, or retrain all of this run with --force"
    if (run.folder / "code.zip").exists():
        advice += f", or undo the edit: the run's own code is in {run.folder / 'code.zip'}"
    return UserError(
        f"{what} has changed since run {run.name} was trained, so {problem}. {advice}. "
        "Its stored results still serve runs, compare, report, ensemble and submit."
    )
