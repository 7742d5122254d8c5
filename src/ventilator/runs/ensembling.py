"""Combining a run's folds and seeds into its scores and its submission."""

from typing import Any

from ventilator.data.tables import write_csv
from ventilator.errors import UserError
from ventilator.files import digest_file, lock_folder, write_json
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import OUT_OF_FOLD, REPORT, TEST, Run
from ventilator.runs.predictions import Method, Predictions, combine, concatenate, make_submission
from ventilator.runs.scoring import score_out_of_fold


def ensemble_run(run: Run, data: Dataset, method: Method, recover: bool) -> dict[str, Any]:
    with lock_folder(run.folder):
        stamp = run.compute_stamp()
        out_of_fold, test = gather_predictions(run, method, recover)
        if run.compute_stamp() != stamp:
            raise UserError(f"Run {run.name} was retrained meanwhile. Repeat the command.")
        return write_results(run, data, out_of_fold, test, {"method": method, "recover": recover, "stamp": stamp})


def gather_predictions(run: Run, method: Method, recover: bool) -> tuple[Predictions | None, Predictions]:
    """A trained run's out-of-fold predictions, if it has any, and its test predictions."""

    def gather(name: str, fold: int | None = None) -> Predictions:
        members = [Predictions.load(job.folder / name) for job in run.jobs if fold in (None, job.fold)]
        return combine(members, method) if recover else combine(members, method).drop_recovery()

    out_of_fold = concatenate([gather(OUT_OF_FOLD, fold) for fold in range(run.settings.folds)]) if run.has_cv else None
    return out_of_fold, gather(TEST)


def write_results(
    run: Run, data: Dataset, out_of_fold: Predictions | None, test: Predictions, notes: dict[str, Any]
) -> dict[str, Any]:
    """metrics.json goes last and holds the other files' digests, so that a half-written set counts as stale."""
    data.require_sample_ids()
    cv = out_of_fold and score_out_of_fold(data.train, run.read_folds(data), out_of_fold)
    write_csv(run.submission_path, make_submission(data.test, test))
    written = [run.submission_path]
    for name, predictions in ((OUT_OF_FOLD, out_of_fold), (TEST, test)):
        if predictions:
            predictions.save(run.folder / name)
            written.append(run.folder / name)
    metrics = {
        "cv": cv,
        "simulated": run.data.simulated,
        "seconds": sum(receipt["seconds"] for receipt in run.require_receipts().values()),
        **notes,
        "files": {path.name: digest_file(path) for path in written},
    }
    if metrics != run.read_metrics():
        (run.folder / REPORT).unlink(missing_ok=True)  # it shows the old scores
    write_json(run.metrics_path, metrics)
    return metrics
