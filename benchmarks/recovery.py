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
from ventilator.pipeline.inference import PREDICTING_MODELS
from ventilator.pipeline.score import WRONG_BY
from ventilator.recovery.precision import undo_rounding
from ventilator.recovery.recover import RECOVERY_STEPS, recover_pressures
from ventilator.runs.folder import Run
from ventilator.training.devices import prepare_cpu

SAVED_AS = {
    "as saved": lambda values: values,
    "10 digits": lambda values: np.char.mod("%.10g", values).astype(float),
    "float32, Parquet": lambda values: values.astype(np.float32).astype(float),
    "float32, CSV": lambda values: values.astype(np.float32).astype(str).astype(float),
    "6 decimals": lambda values: values.round(6),
    "4 decimals": lambda values: values.round(4),
}


def recover_alone(breaths: Breaths) -> tuple:
    """Per scored row: whether it is recovered, the pressure, and the network's."""
    every = np.arange(len(breaths))
    level = recover_pressures(breaths, every).level[breaths.locate_scored(every, RECOVERY_STEPS)[1]]
    return level >= 0, to_pressure(level), None


def recover_with_models(breaths: Breaths, run: Run) -> tuple:
    folds, parts = read_folds(run.folder / "folds.csv", breaths.breath_id), []
    for job in (job for job in run.jobs if job.seed == run.settings.seed):
        chosen = np.flatnonzero(folds == job.fold)
        predictor = load_predictor(job, PREDICTING_MODELS, "cpu")
        parts.append(predictor.predict(breaths, chosen, recover_pressures(breaths, chosen)))
    predictions = concatenate(parts).align(breaths.id[breaths.scored_rows])
    return is_recovered(predictions.source), predictions.finish(), predictions.drop_recovery().finish()


def main() -> None:
    prepare_cpu(1)
    breaths = read_breaths(find_real_data() / "train.csv", labelled=True)
    rows, _ = breaths.locate(np.arange(len(breaths)), RECOVERY_STEPS)
    whole = (breaths.lengths == 80) & (undo_rounding(breaths.u_in[rows])[1].max(axis=1) < 1e-12)
    groups = {f"{whole.sum()} whole": whole, f"all {len(breaths)}": np.ones(len(breaths), bool)}
    modes = {"alone": recover_alone}
    if sys.argv[1:]:
        modes["with models"] = lambda version: recover_with_models(version, Run(Path(sys.argv[1])))
    recover_pressures(breaths, np.arange(1))  # compiles
    print_row("Mode", "Digits", "Breaths", "Recovered", "Wrong", "MAE (the network's)", "CPU ms a breath")
    for mode, recover in modes.items():
        for digits, save in SAVED_AS.items():
            version = replace(breaths, u_in=save(breaths.u_in), time_step=save(breaths.time_step))
            began = time.process_time()
            recovered, pressure, network = recover(replace(version, pressure=np.empty(0)))
            milliseconds = f"{1e3 * (time.process_time() - began) / len(breaths):.2f}"
            errors = np.abs(pressure - breaths.pressure[breaths.scored_rows])
            for group, chosen in groups.items():
                kept = chosen[breaths.find_owners(breaths.scored_rows)]
                wrong = f"{(errors[kept & recovered] > WRONG_BY).sum()} of {(kept & recovered).sum():,}"
                mae = "-"
                if network is not None:
                    alone = np.abs(network - breaths.pressure[breaths.scored_rows])
                    mae = f"{errors[kept].mean():.4f} ({alone[kept].mean():.3f})"
                print_row(mode, digits, group, f"{recovered[kept].mean():.1%}", wrong, mae, milliseconds)


if __name__ == "__main__":
    main()
