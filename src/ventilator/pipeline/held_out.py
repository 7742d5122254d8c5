"""A run's out-of-fold predictions, as far as its folds are finished."""

from dataclasses import dataclass

import numpy as np

from ventilator.data.predictions import Predictions
from ventilator.errors import UserError
from ventilator.pipeline.ensemble import gather_out_of_fold
from ventilator.pipeline.score import Errors, measure_errors
from ventilator.pipeline.verdict import Contender
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import OUT_OF_FOLD, Job, Run
from ventilator.runs.status import explain_staleness, list_finished


@dataclass(frozen=True)
class HeldOut:
    data: Dataset
    folds: np.ndarray  # of every training breath
    finished: list[int]
    jobs: list[Job]  # the finished ones; none for a blend or an import
    predictions: Predictions  # in the order of `errors`
    errors: Errors

    @property
    def is_partial(self) -> bool:
        return len(self.finished) <= self.folds.max()

    def tabulate(self) -> dict[str, np.ndarray]:
        """One row per scored row."""
        train, rows, breath = self.data.train, self.errors.row, self.errors.breath
        return {
            "id": train.id[rows],
            "breath_id": train.breath_id[breath],
            "R": train.R[breath],
            "C": train.C[breath],
            "time_step": train.time_step[rows],
            "u_in": train.u_in[rows],
            "u_out": train.u_out[rows],
            "fold": self.folds[breath],
            "pressure": train.pressure[rows],
            "predicted": self.predictions.finish(),
            "network": self.predictions.drop_recovery().finish(),
            "source": self.predictions.source,
            "expected_error": self.predictions.expected_error,
        }


def load_held_out(run: Run, data: Dataset) -> HeldOut:
    """From the ensemble if it is current, or else from the jobs that are finished."""
    run.require_same_data(data.record)
    if not run.has_cv:
        raise UserError(f"Run {run.name} has no CV: it was trained on all the data, or imported without --oof.")
    folds = run.read_folds(data)
    jobs = list_finished(run) if run.kind == "trained" else []
    if not (staleness := explain_staleness(run)):
        finished = np.unique(folds).tolist()
        predictions = Predictions.load(run.folder / OUT_OF_FOLD)
    elif jobs:
        finished = sorted({job.fold for job in jobs})
        predictions = gather_out_of_fold(jobs, run.read_metrics().get("method", "median"))
    else:
        raise UserError(staleness)
    errors = measure_errors(data.train, predictions, np.flatnonzero(np.isin(folds, finished)))
    return HeldOut(data, folds, finished, jobs, predictions.align(data.train.id[errors.row]), errors)


def load_contender(run: Run, data: Dataset, recover: bool) -> Contender:
    held_out = load_held_out(run, data)
    train = data.train

    def sum_by_breath(errors: Errors, folds: list[int]) -> np.ndarray:
        sums = np.bincount(errors.breath, errors.final if recover else errors.network, minlength=len(train))
        return np.where(np.isin(held_out.folds, folds), sums, np.nan)

    recovers = recover and held_out.errors.source.any()
    seeds = []
    for job in held_out.jobs if len(held_out.jobs) > len(held_out.finished) else ():
        own = Predictions.load(job.folder / OUT_OF_FOLD)
        errors = measure_errors(
            train, own if recovers else own.drop_recovery(), np.flatnonzero(held_out.folds == job.fold)
        )
        seeds.append(sum_by_breath(errors, [job.fold]))
    if held_out.jobs:
        models = np.bincount([job.fold for job in held_out.jobs], minlength=held_out.folds.max() + 1)[held_out.folds]
    else:  # a blend's weight may all lie on one model
        models = np.ones(len(train))
    return Contender(sum_by_breath(held_out.errors, held_out.finished), models, held_out.folds, seeds)
