"""Telling a run's results, with all that must be said beside them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ventilator.data.breaths import Breaths
from ventilator.recovery.trust import count_usual_digits
from ventilator.runs.code import describe_edits
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import Run
from ventilator.runs.status import list_caveats
from ventilator.stages.console import say

USUAL_SHARE = 0.85  # recovered from the rig's own files
FAR_SHORT = 0.8  # of the share to expect
FULL_DIGITS = 14


def describe_score(score: Mapping[str, Any]) -> str:
    if score["recovered_share"]:
        return f"{score['network_mae']:.4f} network alone, {score['mae']:.4f} with recovery"
    return f"{score['mae']:.4f}, network alone"


def say_results(run: Run, data: Dataset) -> None:
    metrics = run.read_metrics()
    cv, test_share = metrics["cv"], metrics["test"]["recovered_share"]
    if cv:
        say(f"Out-of-fold MAE{' (simulated)' if run.data.simulated else ''}: {describe_score(cv)}")
    else:
        say("No CV: the run has no out-of-fold predictions.")
    cv_share = cv["recovered_share"] if cv else 0
    if cv_share:
        say(
            f"Recovered: {cv_share:.1%} of scored rows ({cv['recovered_without_model_share']:.1%} "
            f"without a model), {cv['wrong_share']:.3%} of them wrong"
        )
    if metrics["recover"] and any(leaf.recovers for leaf in run.list_leaves()):
        say(f"Recovered of the test file: {test_share:.1%} of scored rows")
        if test_share < FAR_SHORT * (cv_share if cv else USUAL_SHARE):
            cause = explain_shortfall(data.test_file.path, data.test)
            say(f"Warning: that is far short, so the submission will score much worse than it could. {cause}")
        elif cv and cv_share < FAR_SHORT * test_share:
            cause = explain_shortfall(data.train_file.path, data.train)
            say(f"Note: far less of the training file is recovered. {cause}")
        elif not test_share:
            say("Note: these data do not follow the rig's controller and pressure grid, so nothing is recovered.")
    say_notes(run)
    say(f"Submission: {run.submission_path}\nMetrics:    {run.metrics_path}")


def explain_shortfall(path: Path, breaths: Breaths) -> str:
    digits = count_usual_digits(breaths, np.arange(len(breaths)))
    if digits < FULL_DIGITS:
        return f"{path} was rounded: u_in has about {digits} digits, where the rig wrote 16. Use the original file."
    return f"{path} does not follow the rig's controller. Was u_in or time_step changed?"


def say_notes(run: Run) -> None:
    for notice in filter(None, [*list_caveats(run), describe_edits(run)]):
        say(f"Note: {notice}")
