"""`ventilator run`: the whole pipeline."""

from ventilator.runs.ensembling import ensemble_run
from ventilator.runs.report import write_report
from ventilator.runs.training import end_retraining
from ventilator.runs.workspace import DEFAULT_INPUT
from ventilator.stages import download, submit
from ventilator.stages.console import say
from ventilator.stages.options import Download, Pipeline, Submit
from ventilator.stages.shared import SIMULATED, say_results
from ventilator.stages.train import train


def main(options: Pipeline) -> None:
    if options.download:
        download.main(Download(input=options.input or DEFAULT_INPUT))
    run, data, finished = train(options, needs_real_data=options.submit)
    if not finished:
        return
    if not all(job.read_receipt() for job in run.jobs):
        say(f"Other folds are still to train. Carry on with: run --name {run.name}")
        return
    ensemble_run(run, data, options.method, recover=True)
    report = write_report(run, data)
    say_results(run)
    say(f"Report:     {report}")
    if run.data.simulated:
        say(SIMULATED)
    if options.submit:
        submit.main(Submit(root=options.root, name=run.name, input=data.folder))
    end_retraining(run)
