"""Choosing a run's size, folds and steps so that it takes a given time."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from ventilator.jobs.timing import JobCost, count_predicted
from ventilator.registry import find_backbone
from ventilator.runs.folder import Run
from ventilator.runs.planning import choose_threads, is_short_of_data
from ventilator.settings import FEWEST_STEPS, SIZES, Size

USUAL_FOLDS = 5
MOST_FOLDS = 10
MOST_EPOCHS = 500  # past this, more models gain more than longer ones
MOST_PREDICTING = 1 / 3  # of the time; past this, fewer folds leave more for training


@dataclass(frozen=True)
class Machine:
    list_slots: Callable[[int], list[str]]  # takes a job's threads, and gives a device for each job at a time
    shares_last_round: bool

    def count_rounds(self, run: Run, job_count: int) -> float:
        """The time of so many jobs, in that of one."""
        rounds = job_count / len(self.list_slots(run.settings.threads))
        return max(1, rounds) if self.shares_last_round else math.ceil(rounds)

    def add_up(self, run: Run, cost: JobCost) -> float:
        return self.count_rounds(run, len(run.jobs)) * cost.add_up(run)


def change(run: Run, **changes: Any) -> Run:
    """With other settings, and the threads that follow from them. Nothing is saved."""
    settings = replace(run.settings, **changes)
    threads = run.config["request"]["overrides"].get("threads") or choose_threads(settings)
    return Run(run.folder, run.config | {"settings": asdict(replace(settings, threads=threads))})


def list_free(run: Run) -> set[str]:
    """The settings that a budget may choose: what the user gave stays, and so does all that must suit it."""
    settings, request = run.settings, run.config["request"]
    given = set(request["overrides"])
    free = {"steps", "seeds", "lung_share"}
    if given.isdisjoint(Size._fields) and settings.optimizer == "muon" and not settings.warm_start:
        free |= set(Size._fields)
    if not (request["fold_file"] or settings.all_data or settings.warm_start or settings.pseudo_labels):
        free.add("folds")
    return free - given


def list_sizes(run: Run) -> list[tuple[Run, int]]:
    """The run at each size, the smallest first, and the breaths that a network of that size must get through."""
    if "width" not in list_free(run):
        return [(run, 0)]
    rate = find_backbone(run.settings.backbone).learning_rate
    return [
        (change(run, **size._asdict() | {"learning_rate": round(size.learning_rate * rate, 9)}), least)
        for least, size in SIZES.items()
        if least < MOST_EPOCHS * run.data.train_breaths
    ]


def make_smallest(run: Run) -> Run:
    smallest = change(list_sizes(run)[0][0], steps=FEWEST_STEPS)
    return _drop_idle_lung(change(smallest, folds=2) if "folds" in list_free(run) else smallest)


def choose_shape(run: Run, seconds: float, machine: Machine, guess: Callable[[Run], JobCost]) -> Run:
    """The largest size that gets its due, with as many folds and seeds as it is worth."""
    best = None
    for sized, least_breaths in list_sizes(run):
        cost = guess(sized)
        fitted = fill_time(_choose_folds(sized, seconds, machine, cost), seconds, machine, cost)
        if best and fitted.settings.steps * fitted.settings.batch_size < least_breaths:
            break
        best = fitted, cost
    assert best
    run, cost = best
    free = list_free(run)
    most_steps = max(FEWEST_STEPS, MOST_EPOCHS * run.data.train_breaths / run.settings.batch_size)
    if "folds" in free and run.settings.steps > most_steps:
        run = fill_time(change(run, folds=_fill_the_cards(run, MOST_FOLDS, machine)), seconds, machine, cost)
    if "seeds" in free and run.settings.steps > most_steps:
        seeds = min(math.ceil(run.settings.steps / most_steps), 1000)
        run = fill_time(change(run, seeds=seeds), seconds, machine, cost)
    return fill_time(_drop_idle_lung(run), seconds, machine, cost)


def fill_time(run: Run, seconds: float, machine: Machine, cost: JobCost) -> Run:
    """With as many steps as fit, and at least one."""
    rounds = machine.count_rounds(run, len(run.jobs))
    steps = bisect_right(range(1, 10**8), seconds / rounds, key=lambda steps: cost.add_up(change(run, steps=steps)))
    return change(run, steps=max(1, steps))


def _choose_folds(run: Run, seconds: float, machine: Machine, cost: JobCost) -> Run:
    if "folds" not in list_free(run):
        return run
    for folds in range(USUAL_FOLDS, 1, -1):
        run = change(run, folds=_fill_the_cards(run, folds, machine))
        predicting = machine.count_rounds(run, len(run.jobs)) * cost.a_prediction * count_predicted(run)
        steps = fill_time(run, seconds, machine, cost).settings.steps
        if predicting < MOST_PREDICTING * seconds and steps >= 2 * FEWEST_STEPS:
            break
    return run


def _fill_the_cards(run: Run, folds: int, machine: Machine) -> int:
    """No GPU should idle in the last round, and no fold be without a scored breath."""
    slots = 1 if machine.shares_last_round else len(machine.list_slots(run.settings.threads))
    return min(math.ceil(folds / slots) * slots, max(2, run.data.train_breaths // MOST_FOLDS))


def _drop_idle_lung(run: Run) -> Run:
    is_idle = "lung_share" in list_free(run) and not is_short_of_data(run.settings, run.data.train_breaths)
    return change(run, lung_share=0) if is_idle else run
