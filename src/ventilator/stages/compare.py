"""`ventilator compare`."""

import numpy as np

from ventilator.errors import UserError
from ventilator.runs.folder import OUT_OF_FOLD
from ventilator.runs.predictions import Predictions
from ventilator.runs.scoring import compare_errors, group_by_lung, measure_errors
from ventilator.runs.workspace import Workspace
from ventilator.stages.console import say, say_table
from ventilator.stages.options import Compare


def main(options: Compare) -> None:
    workspace = Workspace(options.root)
    runs = [workspace.open_run(name) for name in (options.first, options.second)]
    data = workspace.open_data_of(runs[0], options.input)
    errors = []
    for run in runs:
        run.require_same_data(data.record)
        if not run.require_current()["cv"]:
            raise UserError(f"Run {run.name} was trained on all the data, so it has no CV to compare.")
        errors.append(measure_errors(data.train, Predictions.load(run.folder / OUT_OF_FOLD)))
    first, second = (e.final if options.recover else e.network for e in errors)
    breath = errors[0].breath

    differences = {}
    for group, chosen in {"all": np.ones(len(data.train), bool), **group_by_lung(data.train)}.items():
        rows = chosen[breath]
        differences[group] = compare_errors(first[rows], second[rows], breath[rows])
    say_table(
        ("breaths", options.first, options.second, "difference", "95% interval"),
        [
            (group, f"{d.first:.4f}", f"{d.second:.4f}", f"{d.second - d.first:+.4f}", f"{d.low:+.4f} to {d.high:+.4f}")
            for group, d in differences.items()
        ],
    )
    overall = differences["all"]
    winner = options.second if overall.high < 0 else options.first if overall.low > 0 else None
    verdict = f"{winner} is better" if winner else "Neither is clearly better"
    kind = " on simulated data" if data.record.simulated else ""
    say(f"{verdict}{kind}. The interval covers the choice of breaths, not of seeds.")
