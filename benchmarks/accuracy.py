"""`quick` on real breaths: wall time, and each seed's out-of-fold MAE, also with a larger test file and imported.

python benchmarks/accuracy.py FOLDER [SEEDS]

FOLDER keeps the runs. Keep it out of the project.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import find_real_data, print_row, read_cv, time_command

from ventilator.data.predictions import Predictions, concatenate
from ventilator.pipeline.inference import Predictor
from ventilator.pipeline.lung_training import train_lung
from ventilator.pipeline.score import measure_errors
from ventilator.pipeline.split import Fold
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import OUT_OF_FOLD, TEST, Job, Run
from ventilator.runs.weights import load_model
from ventilator.training.devices import prepare_cpu
from ventilator.training.loop import Watch


def enlarge_test_file(real: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    test, more = (pd.read_csv(real / name, dtype=str) for name in ("test.csv", "unlabelled.csv"))
    more = more[list(test)].assign(breath_id=more.breath_id.astype(int) + 1_000_000)
    both = pd.concat([test, more])
    both.assign(id=range(1, len(both) + 1)).to_csv(folder / "test.csv", index=False)
    (folder / "train.csv").write_bytes((real / "train.csv").read_bytes())


def predict_with_larger_test(root: Path, job: Job) -> Predictions:
    """The lung is the one model that sees the test file, so it alone is trained again."""
    prepare_cpu(1)
    run, data = job.run, Dataset(root / "larger", root / "outputs/.cache")
    folds = run.read_folds(data)
    split = np.flatnonzero(folds != job.fold), np.flatnonzero(folds == job.fold)
    fold = Fold(data, run.settings, run.window, job.fold, job.seed, *split, "cpu")
    plain_lung, network, filler = (load_model(job, model)[0] for model in ("plain_lung", "network", "filler"))
    predictor = Predictor(
        run.settings.features, run.window, True, network, filler, train_lung(fold, Watch(), plain_lung, network)
    )
    return predictor.predict(data.train, fold.validation, fold.train_recovery.select(fold.validation))


def import_network(root: Path, jobs: list[Job], own: Predictions) -> float:
    for name, predictions in (("oof", own), ("test", Predictions.load(jobs[0].folder / TEST))):
        pd.DataFrame({"id": predictions.id, "pressure": predictions.network}).to_csv(root / f"{name}.csv", index=False)
    files = ("--test", root / "test.csv", "--oof", root / "oof.csv")
    time_command("import", "--root", root, "--input", find_real_data(), "--name", "imported", *files, "--force")
    return read_cv(root, "imported")["mae"]


def main(root: Path, seeds: int) -> None:
    real = find_real_data()
    options = ("--input", real, "--root", root, "--preset", "quick", "--name", "quick")
    if not (root / "outputs/quick").exists():
        time_command("recover", real / "test.csv", "--out", "/dev/null")  # numba compiles once, and not on the clock
        first = time_command(*options, "--no-recover")
        print(f"Wall s: {first:.0f} with --no-recover, and {time_command(*options, '--recover'):.0f} more to add it")
    time_command(*options, "--seeds", seeds)
    enlarge_test_file(real, root / "larger")
    run, train = Run(root / "outputs/quick"), Dataset(real, root / "outputs/.cache").train
    every, lines = np.arange(len(train)), []
    print_row(
        "Seed", "Network", "With recovery", "Larger test file", "Network imported", "Recovered of 80-step breaths"
    )
    with ProcessPoolExecutor(2) as pool:
        larger = list(pool.map(partial(predict_with_larger_test, root), run.jobs))
    for seed in range(seeds):
        jobs = [job for job in run.jobs if job.seed == seed]
        own = concatenate([Predictions.load(job.folder / OUT_OF_FOLD) for job in jobs])
        errors = measure_errors(train, own, every)
        more = measure_errors(train, concatenate(larger[seed::seeds]), every)
        whole = errors.summarise(train.lengths[errors.breath] == 80)["recovered_share"]
        lines.append(
            (errors.network.mean(), errors.final.mean(), more.final.mean(), import_network(root, jobs, own), whole)
        )
        print_row(seed, *(f"{value:.4f}" for value in lines[-1]))
    print_row(
        "Mean (SD)",
        *(
            f"{np.mean(column):.4f} ({np.std(column, ddof=min(1, seeds - 1)):.4f})"
            for column in zip(*lines, strict=True)
        ),
    )
    cv = read_cv(root, "quick")
    print_row(f"Median of {seeds}", f"{cv['network_mae']:.4f}", f"{cv['mae']:.4f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 3) if sys.argv[1:] else sys.exit(__doc__)
