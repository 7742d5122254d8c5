"""`ventilator train`."""

from collections.abc import Sequence

from ventilator.errors import UserError
from ventilator.files import lock_folder
from ventilator.jobs.curves import read_progress
from ventilator.jobs.rehearsal import list_ignored_settings
from ventilator.jobs.schedule import end_forcing, schedule_jobs
from ventilator.jobs.timing import guess_cost
from ventilator.jobs.worker import Task
from ventilator.plugins import Plugin
from ventilator.runs.code import list_edits, list_predicting_edits
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import Job, Run, find_enclosing_run, is_run
from ventilator.runs.planning import draft_run, name_run, plan_run, spell_out
from ventilator.runs.workspace import Workspace
from ventilator.settings import to_option
from ventilator.stages.console import Progress, format_duration, say
from ventilator.stages.execution import Executor
from ventilator.stages.monitor import Monitor
from ventilator.stages.options import Train
from ventilator.stages.shared import cache_features, cache_recovery, expects_gpu, make_request, open_data
from ventilator.stages.sizing import apply_budget, check_budget

LONG_RUN = 100_000  # breaths through a network; shorter runs are over before an estimate would help


def main(options: Train) -> None:
    run, _, finished = train(options)
    if finished:
        end_forcing(run)
        say(f"Trained. Next: {'compare, report or ' if options.fold else ''}ensemble --name {run.name}")


def train(options: Train, needs_real_data: bool = False) -> tuple[Run, Dataset, bool]:
    """The last value says whether the chosen folds are finished, which they may not be under --max-hours."""
    check_budget(options)
    executor = Executor(options)
    workspace = Workspace(options.root)
    name = options.name
    if options.resume_from:
        name = name or options.resume_from.resolve().name
        workspace.adopt_run(options.resume_from, name)
    data = open_data(options.root, name, options.input)
    if needs_real_data and data.record.simulated:
        raise UserError("Nothing made from simulated data is sent to Kaggle. Add --download, or drop --submit.")
    request = make_request(options, expects_gpu(options, data))
    is_unnamed = name is None
    if name is None:
        name = name_run(plan_run(workspace, data, request), data, options.config.stem if options.config else None)
        name += f"-{options.budget_hours:g}h" if options.budget_hours else ""
    with lock_folder(folder := workspace.locate_run(name)):
        is_just_timed = options.budget_hours and not (is_run(folder) and Run(folder).has_started)
        if options.budget_hours:
            request = apply_budget(options.budget_hours, workspace, folder, data, request, executor)
        if is_unnamed and is_run(folder):
            request = spell_out(request, plan_run(workspace, data, request))
        draft = draft_run(workspace, folder, data, request)
        run, jobs = schedule_jobs(draft, request.plugins, options.list_folds(), options.force)

    say(
        f"Run {run.name}: preset {run.config['preset']}, {run.settings.backbone}, {run.settings.steps:,} steps a "
        f"model, device {executor.device}, {len(jobs)} of {len(run.jobs)} jobs to do"
    )
    if run.is_unrecorded:
        say(f"Note: run {run.name} has no record of the code that trained it, so edits to that go unnoticed.")
    original = options.config and find_enclosing_run(options.config.resolve())
    if original and (edits := list_edits(Run(original))):
        say(f"Note: {', '.join(edits)} changed since run {original.name}, so this will not reproduce it.")
    for setting in list_ignored_settings(run) if jobs else ():
        say(f"Note: backbone {run.settings.backbone} ignores {to_option(setting)}.")
    if jobs and executor.is_local and not is_just_timed:
        _say_estimate(jobs, executor)
    return run, data, not jobs or do_jobs(jobs, data, workspace, request.plugins, executor)


def _say_estimate(jobs: Sequence[Job], executor: Executor) -> None:
    run = jobs[0].run
    steps, done = _count_steps(jobs)
    if (steps - done) * run.settings.batch_size >= LONG_RUN:
        job_seconds = guess_cost(run, executor.list_slots(run.settings.threads)[0]).add_up(run)
        rounds = executor.machine.count_rounds(run, len(jobs)) * (1 - done / steps)
        say(f"Estimated time: {format_duration(job_seconds * rounds)}")


def _count_steps(jobs: Sequence[Job]) -> tuple[int, int]:
    """All of them, and those that are done."""
    return sum(jobs[0].run.settings.count_steps().values()) * len(jobs), sum(map(read_progress, jobs))


def do_jobs(
    jobs: Sequence[Job], data: Dataset, workspace: Workspace, plugins: tuple[Plugin, ...], executor: Executor
) -> bool:
    run = jobs[0].run
    settings = run.settings
    if edits := sorted({file for job in jobs for file in list_predicting_edits(job)}):
        say(f"{', '.join(edits)} changed, so the predictions are made again from the kept weights.")
    if not all(job.read_receipt() for job in jobs):
        cache_features(data, run.window, settings)
    cache_recovery(data, settings)

    anywhere = Run(run.folder.resolve(), run.config)  # workers need not share our current folder
    places = data.folder.resolve(), workspace.cache.resolve()
    tasks = {job.label: Task(Job(anywhere, job.fold, job.seed), *places, executor.deadline, plugins) for job in jobs}
    with Progress("Training", *_count_steps(jobs)) as progress:
        return executor.complete(dict(tasks), settings.threads, run.folder, Monitor(jobs, progress))
