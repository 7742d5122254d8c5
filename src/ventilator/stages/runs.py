"""`ventilator runs`."""

from ventilator.competition.ledger import find_score
from ventilator.errors import UserError
from ventilator.runs.folder import Run, list_runs
from ventilator.runs.workspace import Workspace
from ventilator.stages.console import format_duration, format_score, say, say_table
from ventilator.stages.options import Root

HEADER = ("run", "data", "backbone", "network MAE", "with recovery", "job time", "state", "leaderboard", "settings")


def main(options: Root) -> None:
    outputs = Workspace(options.root).outputs
    rows = []
    for folder in list_runs(outputs):
        try:
            rows.append(_describe(Run(folder)))
        except UserError as error:  # one broken run must not hide the others
            rows.append([folder.name, *["-"] * 5, "unreadable", "-", str(error)])
    if rows:
        say_table(HEADER, rows)
    else:
        say(f"{outputs} holds no run yet.")


def _describe(run: Run) -> list[str]:
    receipts = [] if run.is_blend else [job.read_receipt() for job in run.jobs]
    if not all(receipts):
        state = f"{sum(map(bool, receipts))}/{len(receipts)} trained"
    else:
        state = "done" if not run.explain_staleness() else "stale" if run.read_metrics() else "trained"
    metrics = run.read_metrics() if state == "done" else {}
    cv = metrics.get("cv") or {}
    return [
        run.name,
        "simulated" if run.data.simulated else run.data.train_digest[:8],
        "blend" if run.is_blend else run.settings.backbone,
        format_score(cv.get("network_mae")),
        format_score(cv["mae"] if cv.get("recovered_share") else None),
        format_duration(metrics.get("seconds") or sum(receipt["seconds"] for receipt in receipts if receipt)),
        state,
        (metrics and find_score(run)) or "-",
        run.describe_settings(),
    ]
