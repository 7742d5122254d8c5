"""`ventilator ensemble`."""

from typing import Any

from ventilator.errors import UserError
from ventilator.jobs.members import create_blend, ensemble_blend
from ventilator.jobs.results import ensemble_run
from ventilator.plugins import Plugin, load_plugins
from ventilator.runs.code import list_predicting_edits
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import Run
from ventilator.runs.status import explain_staleness, require_current
from ventilator.runs.workspace import Workspace
from ventilator.stages.console import format_score, say, say_table
from ventilator.stages.options import Ensemble, Work
from ventilator.stages.scores import say_results


def main(options: Ensemble) -> None:
    workspace = Workspace(options.root)
    plugins = load_plugins(options.list_plugins())
    if len(options.runs) == 1 and options.name not in (None, options.runs[0]):
        raise UserError("A blend needs two or more runs.")
    run = workspace.open_run(options.runs[0] if options.runs else options.name)
    data = workspace.open_data_of(run, options.input)
    if len(options.runs) > 1:
        run = _blend(workspace, data, options)
    elif run.kind == "blend":
        earlier: Any = run.read_metrics().get("method", "weights") if run.members[0].weight is None else "weights"
        run = ensemble_blend(run, data, options.method or earlier, options.recover)
        require_current(run)
    elif options.method == "weights":
        raise UserError("Weights are for blending runs. Folds and seeds take --method median or mean.")
    else:
        _predict_again(run, data, workspace, plugins)
        ensemble_run(run, data, options.method, options.recover)
    if run.kind == "blend":
        _say_members(run, "mae" if options.recover else "network_mae")
    say_results(run, data)


def _predict_again(run: Run, data: Dataset, workspace: Workspace, plugins: tuple[Plugin, ...]) -> None:
    """Where other code made the predictions, and the weights still suit this code. Otherwise the stored ones serve."""
    outdated = [job for job in run.jobs if list_predicting_edits(job)]
    if run.kind == "imported" and (outdated or not run.jobs[0].read_receipt()):
        from ventilator.jobs.importing import lift_imported  # imports torch, like all below

        say("The imported predictions are lifted again, since the code or the stored result has changed.")
        lift_imported(run, data)
    elif outdated:
        from ventilator.jobs.saved_models import SavedModels
        from ventilator.stages.execution import Executor
        from ventilator.stages.train import do_jobs

        try:
            SavedModels(run, "cpu", recover=True)
        except UserError as refusal:
            say(f"Note: the predictions cannot be made again. {refusal}")
        else:
            do_jobs(outdated, data, workspace, plugins, Executor(Work()))


def _blend(workspace: Workspace, data: Dataset, options: Ensemble) -> Run:
    if options.name is None:
        raise UserError("Give the blend a --name.")
    members = [workspace.open_run(name) for name in options.runs]
    for member in members:
        member.require_same_data(data.record)
        if member.kind != "blend" and explain_staleness(member):
            ensemble_run(member, data)
        if options.recover and not member.read_metrics().get("recover", True):
            say(f"Note: {member.name} was last ensembled with --no-recover, and joins the blend without recovery.")
    folder = workspace.locate_run(options.name)
    return create_blend(folder, members, data, options.method or "weights", options.recover, options.force)


def _say_members(blend: Run, score: str) -> None:
    scores = {m.run.name: cv[score] for m in blend.members if (cv := m.run.read_metrics()["cv"])}
    rows = [(m.run.name, format_score(scores.get(m.run.name)), format_score(m.weight)) for m in blend.members]
    say_table(("member", "MAE", "weight"), rows)
    if cv := blend.read_metrics()["cv"]:
        best = min(scores, key=scores.__getitem__)
        if scores[best] < cv["mae"]:
            say(f"Run {best} alone is better than this blend: {scores[best]:.4f} against {cv['mae']:.4f}.")
