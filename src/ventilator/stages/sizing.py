"""`--budget-hours`: time this machine, and turn what is left of the budget into settings."""

import math
import time
from dataclasses import replace
from pathlib import Path
from statistics import median_high

import joblib

from ventilator import commands
from ventilator.errors import UserError
from ventilator.jobs import budget
from ventilator.jobs.local import gather_results
from ventilator.jobs.rehearsal import rehearse
from ventilator.jobs.timing import JobCost, Pilot, guess_cost
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import Run, is_run
from ventilator.runs.planning import Request, draft_run
from ventilator.runs.workspace import Workspace
from ventilator.settings import FEWEST_STEPS, to_arguments
from ventilator.stages.console import format_duration, say
from ventilator.stages.execution import Executor
from ventilator.stages.options import Train
from ventilator.stages.shared import cache_features, cache_recovery

AIM = 0.9  # of the budget, so that an error of a tenth either way does no harm
MOST_HOURS = 1000
SAFETY = 1.2  # on the budget that a refusal suggests
CACHING_SECONDS = 1e-3  # a breath, on one core: its features and its decoding
STARTING_SECONDS = 30.0  # at most, to compile the decoder and start the workers
FINISHING_SECONDS = 2.0  # the ensemble and the report; and for each breath and job:
FINISHING_A_BREATH = 1e-5
PILOT_SHARE = 0.08  # of a job
PILOT_SECONDS = 120.0  # at most; long enough for a card to warm up and slow down
FEWEST_CPU_STEPS = 60  # of a pilot
FEWEST_GPU_STEPS = 300


def check_budget(options: Train) -> None:
    if options.budget_hours is None:
        return
    if not 0 < options.budget_hours <= MOST_HOURS:
        raise UserError(f"--budget-hours must be more than 0 and at most {MOST_HOURS}.")
    if options.executor == "slurm":
        raise UserError("--budget-hours is for local jobs: how long a cluster's queue takes cannot be measured.")
    if options.fold:
        raise UserError("--budget-hours sizes a whole run, so it does not go with --fold.")


def apply_budget(
    hours: float, workspace: Workspace, folder: Path, data: Dataset, request: Request, executor: Executor
) -> Request:
    """The request, with the settings that this budget chose for the run earlier or chooses now."""
    run = Run(folder) if is_run(folder) else None
    if run and (run.has_started or run.config.get("budget")):
        record = run.config.get("budget", {})
        if record.get("hours") != hours:
            began = f"with --budget-hours {record['hours']:g}" if record else "without a budget"
            raise UserError(
                f"Run {run.name} began {began}, and keeps its size. Start a new run with another --name, "
                "or leave --budget-hours out to carry on."
            )
    else:
        if "steps" in request.overrides:
            raise UserError("--budget-hours chooses the steps, so it does not go with --steps.")
        run = draft_run(workspace, folder, data, replace(request, budget={"hours": hours})).run
        if is_run(folder):  # an earlier stage has written its split
            run = budget.pin(run, "folds")
        record = {"hours": hours, "chose": sorted(budget.list_free(run))}
        run = _size_run(run, hours, workspace, data, request, executor)
    chosen = {name: getattr(run.settings, name) for name in record["chose"]}
    say(f"For a budget of {format_duration(3600 * hours)}: {' '.join(to_arguments(chosen))}")
    return replace(request, overrides=chosen | dict(request.overrides), budget=record)


def _size_run(run: Run, hours: float, workspace: Workspace, data: Dataset, request: Request, executor: Executor) -> Run:
    machine = executor.machine
    device = executor.list_slots(run.settings.threads)[0]

    def find_seconds_left(run: Run) -> float:
        finishing = FINISHING_SECONDS + FINISHING_A_BREATH * len(data) * len(run.jobs)
        return commands.began + AIM * 3600 * hours - time.time() - finishing

    def require_time(run: Run, needed: float) -> None:
        if (missing := needed - find_seconds_left(run)) > 0:
            least = hours + (missing + STARTING_SECONDS) / 3600 / AIM
            enough = math.ceil(100 * SAFETY * least) / 100
            raise UserError(
                f"--budget-hours {hours:g} is too little for these data on {device}. Give {enough:g} or more."
            )

    smallest = budget.make_smallest(run)
    rehearse(smallest, data, smallest.jobs, force=False)
    caching = CACHING_SECONDS * len(data) / joblib.cpu_count()
    least_jobs = machine.add_up(smallest, guess_cost(smallest, device))
    require_time(smallest, caching + 1.5 * least_jobs)  # half as much again for the pilot

    cache_features(data, run.window, run.settings)
    cache_recovery(data, run.settings)
    run = budget.choose_size(run, find_seconds_left(run), machine, lambda sized: guess_cost(sized, device))
    job_seconds = find_seconds_left(run) / machine.count_rounds(run, len(run.jobs))
    share = min(PILOT_SHARE, PILOT_SECONDS / max(job_seconds, 1))
    steps = max(FEWEST_CPU_STEPS if device == "cpu" else FEWEST_GPU_STEPS, round(share * run.settings.steps))
    cost = _fly(Pilot(run, steps, data.folder.resolve(), workspace.cache.resolve(), request.plugins), executor)
    run = budget.share_time(budget.pin(run, "threads"), find_seconds_left(run), machine, cost)  # as it was timed
    require_time(run, machine.add_up(budget.change(run, steps=FEWEST_STEPS // 2), cost))
    return budget.fill_time(run, find_seconds_left(run), machine, cost)


def _fly(pilot: Pilot, executor: Executor) -> JobCost:
    """On every slot at once, since jobs slow each other."""
    run = pilot.run
    slots = executor.list_slots(run.settings.threads)[: len(run.jobs)]
    say(f"Timing {', '.join(sorted(set(slots)))} with {pilot.steps:,} steps of the recipe")
    costs = gather_results([pilot] * len(slots), slots, "Timing the recipe")
    by_seconds = {cost.add_up(run): cost for cost in costs}
    return by_seconds[median_high(by_seconds)]
