"""`ventilator runs`."""

import math
from typing import Any, NamedTuple

import numpy as np

from ventilator.competition.ledger import find_score
from ventilator.errors import UserError
from ventilator.runs.code import list_edits
from ventilator.runs.folder import Run, list_runs
from ventilator.runs.spelling import describe_run
from ventilator.runs.status import explain_staleness, list_caveats
from ventilator.runs.workspace import Workspace
from ventilator.stages.console import format_duration, format_score, say, say_table
from ventilator.stages.options import Root

HEADER = (
    "run", "data", "backbone", "network MAE", "with recovery", "job time", "state", "scored folds", "code",
    "leaderboard", "settings",
)  # fmt: skip


class Row(NamedTuple):
    rank: tuple[str, float]  # scores on other data do not compare
    cells: list[str]
    notes: list[str]


def main(options: Root) -> None:
    outputs = Workspace(options.root).outputs
    lines = []
    for folder in list_runs(outputs):
        try:
            lines.append(_describe(Run(folder)))
        except (UserError, OSError, KeyError, TypeError) as error:  # one broken run must not hide the others
            lines.append(Row(("~", 0), [folder.name, *"-----", "unreadable", *"---", str(error)], []))
    if not lines:
        say(f"{outputs} holds no run yet.")
        return
    say_table(HEADER, [line.cells for line in sorted(lines)])
    for note in sorted({note for line in lines for note in line.notes}):
        say(f"Note: {note}")


def _describe(run: Run) -> Row:
    jobs = [] if run.kind == "blend" else run.jobs
    finished = [(job, receipt) for job in jobs if (receipt := job.read_receipt())]
    metrics = {} if explain_staleness(run) else run.read_metrics()
    if metrics:
        state = "done"
    elif len(finished) < len(jobs):
        state = f"{len(finished)}/{len(jobs)} trained"
    else:
        state = "stale" if run.read_metrics() else "trained"

    scored = [(job.fold, receipt["score"]) for job, receipt in finished if receipt.get("score")]
    cv = metrics.get("cv") or _pool(scored)
    folds = "all" if metrics else ",".join(map(str, sorted({fold for fold, _ in scored})))
    data = "simulated" if run.data.simulated else run.data.train_digest[:8]
    cells = [
        run.name,
        data,
        run.settings.backbone if run.kind == "trained" else run.kind,
        format_score(cv.get("network_mae")),
        format_score(cv["mae"] if cv.get("recovered_share") else None),
        format_duration(metrics.get("seconds") or sum(receipt["seconds"] for _, receipt in finished)),
        state,
        folds if cv else "-",
        _describe_code(run),
        (metrics and find_score(run)) or "-",
        describe_run(run),
    ]
    return Row((data, cv.get("mae", math.inf)), cells, list_caveats(run) if cv else [])


def _pool(scored: list[tuple[int, dict[str, Any]]]) -> dict[str, float]:
    """Before there is an ensemble: the single models' scores, each fold counting by its rows."""
    folds = [fold for fold, _ in scored]
    weights = [score["rows"] / folds.count(fold) for fold, score in scored]
    names = ("mae", "network_mae", "recovered_share") if scored else ()
    return {name: float(np.average([score[name] for _, score in scored], weights=weights)) for name in names}


def _describe_code(run: Run) -> str:
    if list_edits(run):
        return "edited since"
    is_unknown = any(leaf.is_unrecorded for leaf in run.list_leaves())
    return "not recorded" if is_unknown else "current"
