"""Whether a run is finished, and whether its ensemble is made from what it now holds."""

from pathlib import Path
from typing import Any

from ventilator.errors import UserError
from ventilator.files import digest_file, digest_parts
from ventilator.runs.folder import Job, Run, is_run
from ventilator.runs.spelling import refer_to
from ventilator.runs.step import Record


def list_finished(run: Run) -> list[Job]:
    return [job for job in run.jobs if job.read_receipt()]


def require_receipts(run: Run) -> dict[str, Record]:
    """Every job's receipt; for a blend, those of its members' jobs."""
    if run.kind == "blend":
        return {f"{m.run.name}/{job}": r for m in run.members for job, r in require_receipts(m.run).items()}
    receipts = {job.label: job.read_receipt() for job in run.jobs}
    if missing := [label for label, receipt in receipts.items() if not receipt]:
        stage = "train" if run.kind == "trained" else "ensemble"
        raise UserError(f"Run {run.name} has not finished {', '.join(missing)}. Run `{stage} {refer_to(run)}`.")
    return {label: receipt for label, receipt in receipts.items() if receipt}


def compute_stamp(run: Run) -> str:
    """What the ensemble is made from: it changes whenever any of the run's weights or predictions do."""
    files = [(label, receipt["files"]) for label, receipt in require_receipts(run).items()]
    return digest_parts(repr((files, [member.weight for member in run.members])))


def explain_staleness(run: Run) -> str | None:
    """Why the ensemble cannot be trusted, if it cannot."""
    metrics = run.read_metrics()
    again = f"Run `ensemble --name {run.name}`."
    try:
        stamp = compute_stamp(run)
    except UserError as unfinished:
        return str(unfinished)
    if not metrics:
        return f"Run {run.name} has no ensemble. {again}"
    if metrics.get("stamp") != stamp:
        return f"Run {run.name} has changed since its last ensemble. {again}"
    for name, digest in metrics["files"].items():
        if not (run.folder / name).exists() or digest_file(run.folder / name) != digest:
            return f"{run.folder / name} is not what the ensemble wrote. {again}"
    if changed := _find_changed_original(run, run.folder.parent):
        return f"Run {changed} has changed since blend {run.name} was made. Blend them again."
    return None


def _find_changed_original(blend: Run, outputs: Path) -> str | None:
    """A name among the members, however deep, that now stands for other predictions than the blend's copy."""
    for copy, _ in blend.members:
        try:
            if is_run(outputs / copy.name) and compute_stamp(Run(outputs / copy.name)) != compute_stamp(copy):
                return copy.name
        except UserError:  # it is being retrained
            return copy.name
        if changed := _find_changed_original(copy, outputs):
            return changed
    return None


def require_current(run: Run) -> dict[str, Any]:
    if reason := explain_staleness(run):
        raise UserError(reason)
    return run.read_metrics()


def list_caveats(run: Run) -> list[str]:
    """What must be said beside this run's CV score."""
    caveats = []
    for leaf in run.list_leaves():
        if leaf.kind == "imported":
            caveats.append(f"The CV of {leaf.name} rests on imported predictions, and is not ours to vouch for.")
        elif leaf.settings.learn_recovered:
            caveats.append(f"Run {leaf.name} learnt from recovered rows, so no score of it is a network's alone.")
    return caveats
