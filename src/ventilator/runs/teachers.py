"""The runs that a run learns from, by a warm start or by pseudo-labels, and whose labels reach it that way."""

from typing import Any

from ventilator.errors import UserError
from ventilator.files import digest_file
from ventilator.runs.folder import SWEEP, Job, Run
from ventilator.runs.status import compute_stamp, require_receipts
from ventilator.settings import Settings, to_option

USES = ("warm_start", "pseudo_labels")
ARCHITECTURE = (
    "backbone", "head", "width", "layers", "features", "scaling", "wavelet", "wavelet_levels", "attention",
    "target_pull",
)  # fmt: skip


def open_teacher(run: Run, name: str) -> Run:
    """It lies beside the run or, for a sweep's trial, beside the sweep."""
    is_trial = (run.folder.parent.parent / SWEEP).exists()
    return Run((run.folder.parents[2] if is_trial else run.folder.parent) / name)


def describe_teachers(run: Run) -> dict[str, Any]:
    """For the run's config: the weights that it learns from, and the labels that those have seen."""
    teachers = {use: open_teacher(run, name) for use in USES if (name := getattr(run.settings, use))}
    for use, teacher in teachers.items():
        _require_safe(run, use, teacher)
    return {
        "sources": {use: _list_weights(teacher) for use, teacher in teachers.items()},
        "inherited_labels": [labels for teacher in teachers.values() for labels in _list_labels_seen(teacher)],
    }


def find_lessons(job: Job, use: str, model: str = "network") -> list[Job]:
    """The teacher's jobs that this job learns from, those of the same seed first."""
    run = job.run
    if not (name := getattr(run.settings, use)):
        return []
    teacher = open_teacher(run, name)
    weights = run.config["sources"][use]
    changed = UserError(f"Run {name} has changed since run {run.name} began to learn from it.")
    if isinstance(weights, str):  # format 1 kept one digest for all
        if compute_stamp(teacher) != weights:
            raise changed
        weights = _list_weights(teacher)
    for file, digest in weights.items():
        if not (teacher.folder / file).exists() or digest_file(teacher.folder / file) != digest:
            raise changed
    jobs = [other for other in teacher.jobs if f"{other.label}/{model}.safetensors" in weights]
    if run.has_cv and teacher.data.train_digest == run.data.train_digest:
        jobs = [other for other in jobs if other.fold == job.fold]
    return sorted(jobs, key=lambda other: (run.has_cv and other.fold != job.fold, other.seed != job.seed))


def _list_weights(teacher: Run) -> dict[str, str]:
    receipts = require_receipts(teacher).items()
    files = {f"{label}/{name}": digest for label, receipt in receipts for name, digest in receipt["files"].items()}
    return {name: digest for name, digest in files.items() if name.endswith(".safetensors")}


def _list_labels_seen(run: Run) -> list[dict[str, Any]]:
    """`held_out` names the folds by which each model was kept from some of those labels."""
    own = {
        "data": run.data.train_digest,
        "held_out": run.config["folds_digest"] if run.has_cv else None,
        "made_up": run.data.simulated and not run.data.may_hold_real_labels,
    }
    if "inherited_labels" not in run.config and run.config["sources"] and not run.has_cv:
        return [own, {"data": None, "held_out": None, "made_up": False}]  # format 1: it may have learnt from anything
    return [own, *run.config.get("inherited_labels", ())]


def _require_safe(run: Run, use: str, teacher: Run) -> None:
    """Fold K may only learn from models that fold K's labels never reached, by any route."""
    option = f"{to_option(use)} {teacher.name}"
    if teacher.kind != "trained" or teacher.folder == run.folder:
        raise UserError(f"{option}: name another trained run, not a blend or an import.")
    if use == "pseudo_labels":
        teacher.require_same_data(run.data)
    elif differing := _list_differences(teacher.settings, run.settings):
        raise UserError(f"{option}: its network differs in {', '.join(map(to_option, differing))}.")
    if not run.has_cv:
        return
    if teacher.settings.learn_recovered and not run.settings.learn_recovered:
        raise UserError(f"{option} learnt from recovered rows, so this run would too. Add --learn-recovered.")
    for labels in _list_labels_seen(teacher):
        same_split = (labels["data"], labels["held_out"]) == (run.data.train_digest, run.config["folds_digest"])
        is_pretraining = labels["made_up"] and labels["data"] != run.data.train_digest and not run.data.simulated
        if not (same_split or is_pretraining):
            raise UserError(
                f"{option} would leak: it, or something that it learnt from, was not trained on the same data with "
                "the same folds held out."
            )


def _list_differences(theirs: Settings, ours: Settings) -> list[str]:
    differing = [name for name in ARCHITECTURE if getattr(theirs, name) != getattr(ours, name)]
    if bool(theirs.extra_targets) != bool(ours.extra_targets):
        differing.append("extra_targets")
    return differing
