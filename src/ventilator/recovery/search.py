"""Solving one real equation for several whole numbers, with the chance that the answer is a fluke."""

import math

import numpy as np

from ventilator.data.grid import LEVEL_COUNT
from ventilator.recovery.compiled import inner

MAX_CHANCE = 1e-3  # of a fluke, for a solution to count
WIDEST_REACH, NARROWEST_REACH = 60.0, 1.2  # half-width of a window, in units of its prior scale
FLUKE_DENSITY = 0.03  # a level: noise that has just begun moves the level by some tens
NARROWING = 0.88
CELL_WIDTH = 1024  # tolerances


@inner
def solve_levels(
    weights: np.ndarray, total: float, tolerance: float, centres: np.ndarray, scales: np.ndarray, budget: int
) -> tuple[np.ndarray, float]:
    """Levels with `weights @ levels == total`, and their chance of being a fluke; 1 if there are none.

    The chance is (how often any one candidate hits by accident) / (the hit's prior probability). Over all
    candidates, flukes that pass for MAX_CHANCE then occur at most that often, however poor the prior.
    Two halves of the unknowns, with at most `budget` combinations together, meet in the middle.
    """
    count = len(weights)
    best = np.zeros(count, np.int64)
    spread = 0.0
    peak = 1.0
    for i in range(count):
        spread += (weights[i] * scales[i]) ** 2
        peak *= compute_prior(0.0, scales[i])
    accident = tolerance / math.sqrt(spread)
    lows = np.zeros(count, np.int64)
    sizes = np.zeros(count, np.int64)
    on_right = np.zeros(count, np.bool_)
    if not accident < MAX_CHANCE * peak or not _fit_windows(centres, scales, budget, lows, sizes, on_right):
        return best, 1.0

    on_left = ~on_right
    left, right = _list_sums(weights, lows, sizes, on_left), _list_sums(weights, lows, sizes, on_right)
    # A chained hash table of the right half. A cell is wide enough that a match nearly always shares it.
    per_cell = 1 / (CELL_WIDTH * tolerance)
    mask = (1 << int(math.log2(len(right)) + 1)) - 1
    heads = np.full(mask + 1, -1, np.int32)
    chain = np.empty(len(right), np.int32)
    # A bit for each of 16 times as many cells. It fits the CPU's cache, and turns away nearly every miss.
    sieve = np.zeros(mask + 1, np.uint16)
    for r in range(len(right)):
        cell = math.floor(right[r] * per_cell)
        sieve[cell >> 4 & mask] |= 1 << (cell & 15)
        chain[r] = heads[cell & mask]
        heads[cell & mask] = r

    levels = np.zeros(count, np.int64)
    best_prior, all_priors = 0.0, 0.0
    for first in range(len(left)):
        wanted = total - left[first]
        for cell in range(math.floor((wanted - tolerance) * per_cell), math.floor((wanted + tolerance) * per_cell) + 1):
            if not sieve[cell >> 4 & mask] >> (cell & 15) & 1:
                continue
            second = heads[cell & mask]
            while second >= 0:
                if abs(right[second] - wanted) <= tolerance:
                    _read_levels(first, lows, sizes, on_left, levels)
                    _read_levels(second, lows, sizes, on_right, levels)
                    prior = 1.0
                    for i in range(count):
                        prior *= compute_prior(levels[i] - centres[i], scales[i])
                    all_priors += prior
                    if prior > best_prior:
                        best_prior, best = prior, levels.copy()
                second = chain[second]
    if best_prior == 0:
        return best, 1.0
    return best, (accident + (all_priors - best_prior)) / best_prior


@inner
def compute_prior(distance: float, scale: float) -> float:
    """Heavy-tailed, so that a poor guess weakens a hit but does not rule it out."""
    return scale / (2 * (scale + abs(distance)) ** 2)


@inner
def measure_suspicion(distance: float, scale: float) -> float:
    """How much likelier a level this far from the expected one is to be a fluke than to be true."""
    return FLUKE_DENSITY / compute_prior(distance, scale)


@inner
def _fit_windows(
    centres: np.ndarray, scales: np.ndarray, budget: int, lows: np.ndarray, sizes: np.ndarray, on_right: np.ndarray
) -> bool:
    """Fill in the widest windows that the budget allows, and the half that each unknown joins."""
    reach = WIDEST_REACH
    while reach >= NARROWEST_REACH:
        left_size, right_size = 1.0, 1.0
        for i in range(len(centres)):
            lows[i] = min(max(round(centres[i] - reach * scales[i]), 0), LEVEL_COUNT - 1)
            sizes[i] = max(min(round(centres[i] + reach * scales[i]), LEVEL_COUNT - 1) - lows[i], 0) + 1
            on_right[i] = right_size < left_size
            if on_right[i]:
                right_size *= sizes[i]
            else:
                left_size *= sizes[i]
        if left_size + right_size <= budget:
            return True
        reach *= NARROWING
    return False


@inner
def _list_sums(weights: np.ndarray, lows: np.ndarray, sizes: np.ndarray, in_half: np.ndarray) -> np.ndarray:
    sums = np.zeros(1)
    for i in range(len(weights)):
        if in_half[i]:
            grown = np.empty(len(sums) * sizes[i])
            for offset in range(sizes[i]):
                term = weights[i] * (lows[i] + offset)
                block = grown[offset * len(sums) :]
                for j in range(len(sums)):
                    block[j] = sums[j] + term
            sums = grown
    return sums


@inner
def _read_levels(position: int, lows: np.ndarray, sizes: np.ndarray, in_half: np.ndarray, levels: np.ndarray) -> None:
    """Undo `_list_sums`: a position is a mixed-radix number with one digit per unknown."""
    for i in range(len(levels)):
        if in_half[i]:
            levels[i] = lows[i] + position % sizes[i]
            position //= sizes[i]
