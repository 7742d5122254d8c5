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
FEWEST_FOLD_BREATHS = 10
MOST_SEEDS = 1000
MOST_EPOCHS = 700  # past this, the time goes to more models; the public notebooks train for 300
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


def pin(run: Run, name: str) -> Run:
    """As if the user had given that setting."""
    request = run.config["request"]
    overrides = request["overrides"] | {name: getattr(run.settings, name)}
    return Run(run.folder, run.config | {"request": request | {"overrides": overrides}})


def list_free(run: Run) -> set[str]:
    """The settings that a budget may choose: what the user gave stays, and so does all that must suit it."""
    settings, request = run.settings, run.config["request"]
    given = set(request["overrides"])
    free = {"seeds", "lung_share", "threads"}
    if given.isdisjoint(Size._fields) and settings.optimizer == "muon" and not settings.warm_start:
        free |= set(Size._fields)
    if not (request["fold_file"] or settings.all_data or settings.warm_start or settings.pseudo_labels):
        free.add("folds")
    return {"steps"} | (free - given)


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


def choose_size(run: Run, seconds: float, machine: Machine, guess: Callable[[Run], JobCost]) -> Run:
    """The largest that gets its due."""
    chosen: list[Run] = []
    for sized, least_breaths in list_sizes(run):
        fitted = share_time(sized, seconds, machine, guess(sized))
        if chosen and fitted.settings.steps * fitted.settings.batch_size < least_breaths:
            break
        chosen.append(fitted)
    return chosen[-1]


def share_time(run: Run, seconds: float, machine: Machine, cost: JobCost) -> Run:
    """Among as many folds and seeds as it is worth."""
    free = list_free(run)
    most_steps = max(2 * FEWEST_STEPS, MOST_EPOCHS * run.data.train_breaths / run.settings.batch_size)

    def fill(run: Run, **changes: int) -> Run:
        return fill_time(change(run, **changes), seconds, machine, cost)

    def leaves_time_to_train(run: Run) -> bool:
        predicting = machine.count_rounds(run, len(run.jobs)) * cost.a_prediction * count_predicted(run)
        return predicting < MOST_PREDICTING * seconds and run.settings.steps >= 2 * FEWEST_STEPS

    run = fill(run, seeds=1) if "seeds" in free else fill(run)
    if "folds" in free:
        for folds in range(USUAL_FOLDS, 1, -1):
            run = fill(run, folds=_fill_the_cards(run, folds, machine))
            if leaves_time_to_train(run):
                break
        if run.settings.steps > most_steps:
            run = fill(run, folds=_fill_the_cards(run, MOST_FOLDS, machine))
    if "seeds" in free:
        run = fill(run, seeds=_count_seeds(run, math.ceil(run.settings.steps / most_steps), machine))
    return fill(_drop_idle_lung(run))


def fill_time(run: Run, seconds: float, machine: Machine, cost: JobCost) -> Run:
    """With as many steps as fit, and at least one."""
    rounds = machine.count_rounds(run, len(run.jobs))
    steps = bisect_right(range(1, 10**8), seconds / rounds, key=lambda steps: cost.add_up(change(run, steps=steps)))
    return change(run, steps=max(1, steps))


def _fill_the_cards(run: Run, folds: int, machine: Machine) -> int:
    """The nearest number with which no GPU idles in the last round."""
    slots = 1 if machine.shares_last_round else len(machine.list_slots(run.settings.threads))
    rounds = max(1, math.floor(folds / slots + 0.5))
    return min(rounds * slots, max(2, run.data.train_breaths // FEWEST_FOLD_BREATHS))


def _count_seeds(run: Run, wanted: int, machine: Machine) -> int:
    """With any more that take no more time. `run` has one seed."""
    rounds = machine.count_rounds(run, wanted * len(run.jobs))
    every = range(1, MOST_SEEDS + 1)
    return bisect_right(every, rounds, key=lambda seeds: machine.count_rounds(run, seeds * len(run.jobs)))


def _drop_idle_lung(run: Run) -> Run:
    is_idle = "lung_share" in list_free(run) and not is_short_of_data(run.settings, run.data.train_breaths)
    return change(run, lung_share=0) if is_idle else run
