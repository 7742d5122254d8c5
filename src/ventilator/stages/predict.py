"""`ventilator predict`."""

from ventilator.data.breaths import read_breaths
from ventilator.data.tables import write_csv
from ventilator.runs.predicting import Ensemble
from ventilator.runs.predictions import is_recovered, make_submission
from ventilator.runs.workspace import Workspace
from ventilator.stages.console import Progress, say
from ventilator.stages.options import Predict
from ventilator.stages.shared import require_separate, say_odd_lengths
from ventilator.training.devices import choose_device


def main(options: Predict) -> None:
    require_separate(options.out, options.test)
    run = Workspace(options.root).open_run(options.name)
    breaths = read_breaths(options.test, labelled=False)
    run.data.require_seen(breaths, str(options.test))
    say_odd_lengths(options.test, breaths)
    ensemble = Ensemble(run, choose_device(options.device), options.recover)
    with Progress("Predicting", len(breaths)) as progress:
        predictions = ensemble.predict(breaths, progress.advance)
    write_csv(options.out, make_submission(breaths, predictions))
    if ensemble.recovers:
        recovered = is_recovered(predictions.source).sum()
        say(f"Recovered {recovered:,} of {len(predictions.id):,} scored rows.")
    if run.data.simulated:
        say(f"Note: run {run.name} was trained on simulated breaths.")
    say(f"Wrote {len(breaths.id):,} predictions to {options.out}")
