"""`ventilator predict`."""

from ventilator.data.breaths import read_breaths
from ventilator.data.predictions import is_recovered, make_submission
from ventilator.jobs.saved_models import SavedModels
from ventilator.plugins import load_plugins
from ventilator.runs.code import describe_edits
from ventilator.runs.workspace import Workspace
from ventilator.stages.console import Progress, say
from ventilator.stages.options import Predict
from ventilator.stages.out_file import require_safe_output, write_output
from ventilator.stages.scores import FAR_SHORT, USUAL_SHARE, explain_shortfall
from ventilator.stages.shared import say_odd_lengths
from ventilator.training.devices import choose_device


def main(options: Predict) -> None:
    require_safe_output(options.out, options.test)
    load_plugins(options.list_plugins())
    run = Workspace(options.root).open_run(options.name)
    models = SavedModels(run, choose_device(options.device), options.recover)
    if options.recover and not models.recovers:
        say(f"Note: run {run.name} has no gap models, so nothing is recovered. `train --recover` adds them.")
    breaths = read_breaths(options.test, labelled=False)
    run.data.require_seen(breaths, str(options.test))
    say_odd_lengths(options.test, breaths)
    with Progress("Predicting", len(breaths)) as progress:
        predictions = models.predict(breaths, progress.advance)
    write_output(options.out, make_submission(breaths, predictions))
    if models.recovers:
        recovered = is_recovered(predictions.source).sum()
        say(f"Recovered {recovered:,} of {len(predictions.id):,} scored rows.")
        if recovered < FAR_SHORT * USUAL_SHARE * len(predictions.id):
            say(f"Warning: that is far short. {explain_shortfall(options.test, breaths)}")
    if notice := describe_edits(run):
        say(f"Note: {notice} These predictions may differ from its submission until `ensemble` makes that again.")
    if run.data.simulated:
        say(f"Note: run {run.name} was trained on simulated breaths.")
    say(f"Wrote {len(breaths.id):,} predictions to {options.out}")
