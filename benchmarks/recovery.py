"""Share recovered, share wrong and CPU time on real breaths.

python benchmarks/recovery.py [RUN_FOLDER]

With a run trained on those breaths, also with each fold's models helping on the breaths that they never saw.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import find_real_data, print_row

from ventilator.data.breaths import Breaths, read_breaths
from ventilator.data.folds import read_folds
from ventilator.data.grid import to_pressure
from ventilator.data.predictions import concatenate, is_recovered
from ventilator.jobs.saved_models import load_predictor
from ventilator.pipeline.score import WRONG_BY
from ventilator.recovery.precision import measure_rounding
from ventilator.recovery.recover import RECOVERY_STEPS, recover_pressures
from ventilator.runs.folder import Run
from ventilator.training.devices import prepare_cpu


def recover_alone(breaths: Breaths) -> tuple[np.ndarray, np.ndarray]:
    """Per scored row: whether it is recovered, and the pressure."""
    every = np.arange(len(breaths))
    level = recover_pressures(breaths, every).level[breaths.locate_scored(every, RECOVERY_STEPS)[1]]
    return level >= 0, to_pressure(level)


def recover_with_models(breaths: Breaths, run: Run) -> tuple[np.ndarray, np.ndarray]:
    folds, parts = read_folds(run.folder / "folds.csv", breaths.breath_id), []
    for job in run.jobs:
        chosen = np.flatnonzero(folds == job.fold)
        parts.append(
            load_predictor(job, list(run.settings.count_steps()), "cpu").predict(
                breaths, chosen, recover_pressures(breaths, chosen)
            )
        )
    predictions = concatenate(parts).align(breaths.id[breaths.scored_rows])
    return is_recovered(predictions.source), predictions.finish()


def main() -> None:
    prepare_cpu(1)
    breaths = read_breaths(find_real_data() / "train.csv", labelled=True)
    rows, _ = breaths.locate(np.arange(len(breaths)), RECOVERY_STEPS)
    whole = (breaths.lengths == 80) & (measure_rounding(breaths.u_in[rows]) < 1e-12)
    groups = {f"{whole.sum()} whole": whole, f"all {len(breaths)}": np.ones(len(breaths), bool)}
    rounded = {name: np.char.mod("%.10g", getattr(breaths, name)).astype(float) for name in ("u_in", "time_step")}
    modes = {"alone": recover_alone}
    if sys.argv[1:]:
        modes["with models"] = lambda version: recover_with_models(version, Run(Path(sys.argv[1])))
    recover_pressures(breaths, np.arange(1))  # compiles
    print_row("Mode", "Digits", "Breaths", "Recovered", "Wrong", "MAE", "CPU ms a breath")
    for mode, recover in modes.items():
        for digits, version in (("as saved", breaths), ("10", replace(breaths, **rounded))):
            began = time.process_time()
            recovered, pressure = recover(replace(version, pressure=np.empty(0)))
            milliseconds = f"{1e3 * (time.process_time() - began) / len(breaths):.2f}"
            errors = np.abs(pressure - breaths.pressure[breaths.scored_rows])
            for group, chosen in groups.items():
                kept = chosen[breaths.find_owners(breaths.scored_rows)]
                wrong = f"{(errors[kept & recovered] > WRONG_BY).sum()} of {(kept & recovered).sum():,}"
                mae = "-" if mode == "alone" else f"{errors[kept].mean():.4f}"
                print_row(mode, digits, group, f"{recovered[kept].mean():.1%}", wrong, mae, milliseconds)


if __name__ == "__main__":
    main()
