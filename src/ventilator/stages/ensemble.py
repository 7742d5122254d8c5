"""`ventilator ensemble`."""

from typing import Any

from ventilator.errors import UserError
from ventilator.runs.blending import create_blend, ensemble_blend
from ventilator.runs.dataset import Dataset
from ventilator.runs.ensembling import ensemble_run
from ventilator.runs.folder import Run
from ventilator.runs.workspace import Workspace
from ventilator.stages.console import format_score, say, say_table
from ventilator.stages.options import Ensemble
from ventilator.stages.shared import say_results


def main(options: Ensemble) -> None:
    workspace = Workspace(options.root)
    if len(options.runs) > 1:
        run = _blend(workspace, options)
    elif options.runs and options.name not in (None, options.runs[0]):
        raise UserError("A blend needs two or more runs.")
    else:
        run = workspace.open_run(options.runs[0] if options.runs else options.name)
        data = workspace.open_data_of(run, options.input)
        if run.is_blend:
            earlier: Any = run.read_metrics().get("method", "weights") if run.members[0].weight is None else "weights"
            run = ensemble_blend(run, data, options.method or earlier, options.recover)
            run.require_current()
        elif options.method == "weights":
            raise UserError("Weights are for blending runs. Folds and seeds take --method median or mean.")
        else:
            ensemble_run(run, data, options.method or "median", options.recover)
    if run.is_blend:
        _say_members(run, "mae" if options.recover else "network_mae")
    say_results(run)


def _blend(workspace: Workspace, options: Ensemble) -> Run:
    if options.name is None:
        raise UserError("Give the blend a --name.")
    members = [workspace.open_run(name) for name in options.runs]
    data = workspace.open_data_of(members[0], options.input)
    for member in members:
        member.require_same_data(data.record)
        _refresh(member, data)
        if options.recover and not member.read_metrics().get("recover", True):
            say(f"Note: {member.name} was last ensembled with --no-recover, and joins the blend without recovery.")
    return create_blend(workspace.locate_run(options.name), members, data, options.method or "weights", options.recover)


def _refresh(run: Run, data: Dataset) -> None:
    if not run.is_blend and run.explain_staleness():
        earlier = run.read_metrics()
        ensemble_run(run, data, earlier.get("method", "median"), earlier.get("recover", True))


def _say_members(blend: Run, score: str) -> None:
    scores = {m.run.name: cv[score] for m in blend.members if (cv := m.run.read_metrics()["cv"])}
    rows = [(m.run.name, format_score(scores.get(m.run.name)), format_score(m.weight)) for m in blend.members]
    say_table(("member", "MAE", "weight"), rows)
    if cv := blend.read_metrics()["cv"]:
        best = min(scores, key=scores.__getitem__)
        if scores[best] < cv["mae"]:
            say(f"Run {best} alone is better than this blend: {scores[best]:.4f} against {cv['mae']:.4f}.")
