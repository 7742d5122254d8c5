"""Combining the predictions of folds, seeds or runs."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ventilator.data.predictions import Predictions, Source, concatenate, is_recovered
from ventilator.runs.folder import OUT_OF_FOLD, TEST, Job

Method = Literal["median", "mean"]


def combine(members: Sequence[Predictions], method: Method, weights: np.ndarray | None = None) -> Predictions:
    """Average the members row by row, or weigh them, (members,) or (members, rows). A recovered value overrules."""
    if len(members) == 1:
        return members[0]
    members = [member.align(members[0].id) for member in members]

    def stack(column: str) -> np.ndarray:
        return np.stack([getattr(member, column) for member in members])

    def average(values: np.ndarray, method: Method = method) -> np.ndarray:
        if weights is not None:
            return np.asarray((values * weights.reshape(len(values), -1)).sum(axis=0), np.float32)
        return np.asarray(np.median(values, axis=0) if method == "median" else values.mean(axis=0))

    pressures, sources = stack("pressure"), stack("source")
    recovered = is_recovered(sources)
    lowest = np.where(recovered, pressures, np.inf).min(axis=0)
    highest = np.where(recovered, pressures, -np.inf).max(axis=0)
    agreed = lowest == highest  # members' flukes would add up, so a row on which they differ is not recovered
    surest = sources.max(axis=0)
    return Predictions(
        id=members[0].id,
        network=average(stack("network")),
        pressure=np.where(agreed, highest, average(pressures)),
        source=np.where(agreed, surest, surest.clip(max=np.int8(Source.GAP_FILLER))),
        on_grid=np.logical_and.reduce(stack("on_grid")),
        network_error=average(stack("network_error"), "mean"),
        expected_error=np.where(agreed, 0, average(stack("expected_error"), "mean")),
    )


def gather_out_of_fold(jobs: Sequence[Job], method: Method) -> Predictions:
    """Each fold's seeds are combined, and the folds joined."""
    folds = sorted({job.fold for job in jobs})
    by_fold = [[Predictions.load(job.folder / OUT_OF_FOLD) for job in jobs if job.fold == fold] for fold in folds]
    return concatenate([combine(seeds, method) for seeds in by_fold])


def gather_test(jobs: Sequence[Job], method: Method) -> Predictions:
    return combine([Predictions.load(job.folder / TEST) for job in jobs], method)
