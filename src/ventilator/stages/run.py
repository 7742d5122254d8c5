"""`ventilator run`: the whole pipeline."""

from ventilator.commands import answer
from ventilator.jobs.results import ensemble_run
from ventilator.jobs.schedule import end_forcing
from ventilator.pipeline.held_out import load_held_out
from ventilator.report.page import write_report
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import Run
from ventilator.runs.spelling import refer_to
from ventilator.runs.status import list_finished
from ventilator.runs.workspace import DEFAULT_INPUT
from ventilator.stages import download, submit
from ventilator.stages.console import format_folds, say
from ventilator.stages.options import Download, Pipeline, Submit
from ventilator.stages.scores import describe_score, say_notes, say_results
from ventilator.stages.shared import SIMULATED
from ventilator.stages.train import train


def main(options: Pipeline) -> None:
    if options.download:
        download.main(Download(input=options.input or DEFAULT_INPUT))
    run, data, finished = train(options, needs_real_data=options.submit)
    answer(run=str(run.folder.resolve()), plugins=[str(path.resolve()) for path in options.list_plugins()])
    if not finished:
        return
    is_whole = len(list_finished(run)) == len(run.jobs)
    if is_whole:
        ensemble_run(run, data, options.method, options.settings.recover or None)
        say_results(run, data)
    else:
        _say_so_far(run, data)
    say(f"Report:     {write_report(run, data)}")
    if run.data.simulated:
        say(SIMULATED)
    end_forcing(run)
    if options.submit and is_whole:
        submit.main(Submit(root=options.root, name=run.name, input=data.folder))


def _say_so_far(run: Run, data: Dataset) -> None:
    held_out = load_held_out(run, data)
    say(f"MAE on {format_folds(held_out.finished)}: {describe_score(held_out.errors.summarise())}")
    say_notes(run)
    say(f"Other folds are still to train. Carry on with: run {refer_to(run)}")
