"""The ensemble step: from the jobs' predictions to a run's scores and its submission."""

from typing import Any

from ventilator.data.predictions import Predictions, is_recovered, make_submission
from ventilator.data.tables import write_csv
from ventilator.errors import UserError
from ventilator.files import digest_file, lock_folder, write_json
from ventilator.pipeline.ensemble import Method, gather_out_of_fold, gather_test
from ventilator.pipeline.score import score_out_of_fold
from ventilator.runs.code import fingerprint_ensembling
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import OUT_OF_FOLD, REPORT, TEST, Run
from ventilator.runs.provenance import save_recipe
from ventilator.runs.status import compute_stamp, require_receipts


def ensemble_run(run: Run, data: Dataset, method: Method | None = None, recover: bool | None = None) -> None:
    """What is left out stays as in the run's last ensemble."""
    with lock_folder(run.folder):
        earlier = run.read_metrics()
        method = method or earlier.get("method", "median")
        recover = earlier.get("recover", True) if recover is None else recover
        stamp = compute_stamp(run)
        out_of_fold = gather_out_of_fold(run.jobs, method) if run.has_cv else None
        test = gather_test(run.jobs, method)
        if not recover:
            out_of_fold = out_of_fold and out_of_fold.drop_recovery()
            test = test.drop_recovery()
        if compute_stamp(run) != stamp:
            raise UserError(f"Run {run.name} was retrained meanwhile. Repeat the command.")
        write_results(run, data, out_of_fold, test, {"method": method, "recover": recover, "stamp": stamp})
        if run.kind == "trained":
            save_recipe(run)


def write_results(
    run: Run, data: Dataset, out_of_fold: Predictions | None, test: Predictions, notes: dict[str, Any]
) -> None:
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
        "test": {"recovered_share": float(is_recovered(test.source).mean())},
        "simulated": run.data.simulated,
        "seconds": sum(receipt["seconds"] for receipt in require_receipts(run).values()),
        **notes,
        "made_by": fingerprint_ensembling(run),
        "files": {path.name: digest_file(path) for path in written},
    }
    if metrics != run.read_metrics():
        (run.folder / REPORT).unlink(missing_ok=True)  # it shows the old scores
    write_json(run.metrics_path, metrics)
