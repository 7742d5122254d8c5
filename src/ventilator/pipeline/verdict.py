"""Whether one run is really better than another, given the luck of the breaths and the luck of training.

The breaths' luck is read from the spread of the paired differences. A model as a whole can also turn out well or
badly, which moves all its breaths together. That shows as more spread between seeds and between folds than the
breaths explain; while there are few of those, a typical value stands in.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

TYPICAL_LUCK = 0.015  # the SD of a model as a whole, as a share of its MAE; see benchmarks/verdicts.py
TYPICAL_FREEDOM = 4  # the degrees of freedom that it counts for
SETTLING_MARGIN = 2.8  # standard errors at which a real difference is found four times in five
MOST_SEEDS = 50


@dataclass(frozen=True)
class Contender:
    """Arrays have an entry for each training breath."""

    errors: np.ndarray  # summed over the breath's scored rows; NaN where its fold is not finished
    models: np.ndarray  # how many were combined
    folds: np.ndarray
    seeds: list[np.ndarray]  # `errors` for each seed on its own


class Mean(NamedTuple):
    value: float
    variance: float  # from the choice of breaths


@dataclass(frozen=True)
class Difference:
    first: float
    second: float
    low: float  # of second - first
    high: float
    seeds_needed: int | None  # a run, for a difference of this size; None if no fair number would do


def average(errors: np.ndarray, rows: np.ndarray) -> Mean:
    """Whole breaths are the units, since the rows of one breath err together."""
    value = errors.sum() / rows.sum()
    spread = np.square(errors - value * rows).sum() * len(rows) / max(len(rows) - 1, 1)
    return Mean(float(value), float(spread / rows.sum() ** 2))


def judge(first: Contender, second: Contender, rows: np.ndarray, risk: float = 0.05) -> Difference:
    """`rows` counts each breath's scored rows, and is 0 for those to leave out. `risk` is that of a false winner."""
    gaps = second.errors - first.errors
    used = (rows > 0) & ~np.isnan(gaps)
    scores = [average(contender.errors[used], rows[used]).value for contender in (first, second)]
    overall = average(gaps[used], rows[used])
    folds = [used & (first.folds == fold) for fold in np.unique(first.folds[used])]
    # Each fold's difference holds this many times one model's variance.
    multiples = np.array([np.mean(1 / first.models[fold] + 1 / second.models[fold]) for fold in folds])
    exposure = float(np.sum(multiples * np.square([rows[fold].sum() / rows[used].sum() for fold in folds])))

    between_folds = _split_spread([average(gaps[fold], rows[fold]) for fold in folds])
    between_seeds = [spread for each in (first, second) for spread in _compare_seeds(each, rows * used)]
    excess = between_folds.excess / multiples.mean() + sum(spread.excess for spread in between_seeds)
    freedom = between_folds.freedom + sum(spread.freedom for spread in between_seeds)
    typical = (TYPICAL_LUCK * np.mean(scores)) ** 2
    luck = (max(excess, 0) + TYPICAL_FREEDOM * typical) / (freedom + TYPICAL_FREEDOM)  # one model's variance

    variance = overall.variance + luck * exposure
    doubt = (luck * exposure) ** 2 / (freedom + TYPICAL_FREEDOM) + overall.variance**2 / max(used.sum() - 1, 1)
    margin = float(stdtrit(variance**2 / doubt, 1 - risk / 2)) * math.sqrt(variance) if variance else 0.0

    lasting = 0.0  # the variance that no number of seeds removes; without repeats there is no telling
    if between_seeds:
        per_model = sum(s.explained for s in between_seeds) / sum(s.freedom for s in between_seeds)
        lasting = max(0.0, overall.variance - per_model * exposure)
    room = (overall.value / SETTLING_MARGIN) ** 2 - lasting
    needed = math.ceil((variance - lasting) * 2 / multiples.mean() / room) if room > 0 else math.inf
    seeds_needed = int(needed) if needed <= MOST_SEEDS else None
    return Difference(scores[0], scores[1], overall.value - margin, overall.value + margin, seeds_needed)


class _Spread(NamedTuple):
    """A sum of squares, in two parts."""

    explained: float  # by single breaths
    excess: float
    freedom: int


def _split_spread(means: list[Mean]) -> _Spread:
    values, variances = np.transpose(means)
    explained = float(variances.mean() * (len(means) - 1))
    return _Spread(explained, float(values.var() * len(means)) - explained, len(means) - 1)


def _compare_seeds(contender: Contender, rows: np.ndarray) -> list[_Spread]:
    spreads = []
    for fold in np.unique(contender.folds[rows > 0]):
        chosen = (contender.folds == fold) & (rows > 0)
        seeds = [errors[chosen] for errors in contender.seeds if not np.isnan(errors[chosen]).any()]
        if len(seeds) > 1:
            values, variances = np.transpose([average(own - np.mean(seeds, axis=0), rows[chosen]) for own in seeds])
            spreads.append(_Spread(variances.sum(), np.square(values).sum() - variances.sum(), len(seeds) - 1))
    return spreads
