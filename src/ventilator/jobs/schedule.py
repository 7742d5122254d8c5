"""Which of a run's jobs are to be done. Nothing is saved or discarded until they are known to be possible."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from ventilator.errors import UserError, describe_unknown
from ventilator.files import lock_folder, read_json, write_json
from ventilator.jobs.rehearsal import rehearse
from ventilator.jobs.worker import is_due
from ventilator.plugins import Plugin
from ventilator.runs import code
from ventilator.runs.folder import FORCED, Job, Run
from ventilator.runs.planning import Draft, record_surroundings
from ventilator.runs.provenance import save_code
from ventilator.runs.workspace import clear_folder

LOCK_PATIENCE = 3.0  # s: long enough for the workers of a killed command to notice and leave


def schedule_jobs(
    draft: Draft, plugins: tuple[Plugin, ...], folds: Sequence[int], force: bool
) -> tuple[Run, list[Job]]:
    """The saved run, and the jobs of these folds (of all, if none is named) that are due. Hold the run's lock."""
    run = draft.run
    code.require_plugins(run)
    replaced = choose_jobs(run, folds) if force else []
    starts_afresh = not any(job.holds_work for job in run.jobs if job not in replaced)
    if starts_afresh:
        run = record_surroundings(run, plugins)
    elif code.list_training_edits(run) or not code.features_behave_the_same(run):
        raise code.refuse_other_code(run, "its results are not this code's, and the two are never mixed")
    if not force and not any(map(is_due, choose_jobs(run, folds))):
        return replace(draft, run=run).save(), []

    recorded = run.code
    notes = {"code": code.fingerprint_training(run) | recorded, "unrecorded": not starts_afresh and run.is_unrecorded}
    run = Run(run.folder, run.config | notes)
    jobs = choose_jobs(run, folds)
    rehearse(run, draft.data, [job for job in jobs if force or is_due(job)], force)
    if force:
        _discard_once(run, jobs)
    if run.code != recorded:
        save_code(run)
    replace(draft, run=run).save()
    jobs[0].folder.mkdir(parents=True, exist_ok=True)  # from here on, the settings are fixed
    return run, [job for job in jobs if is_due(job)]


def choose_jobs(run: Run, folds: Sequence[int]) -> list[Job]:
    known = sorted({job.fold for job in run.jobs})
    for fold in folds:
        if fold not in known:
            raise describe_unknown("fold", fold, known)
    return [job for job in run.jobs if not folds or job.fold in folds]


def _discard_once(run: Run, jobs: Sequence[Job]) -> None:
    """Each job remembers the command that forced it, so that repeating an interrupted one carries on."""
    command = {"jobs": [job.label for job in jobs], "run": run.identity, "code": run.code}
    doomed = [job for job in jobs if _read_forcing(job) != command]
    with ExitStack() as locks:
        for job in doomed:
            locks.enter_context(lock_folder(job.folder, LOCK_PATIENCE))
        for job in doomed:
            clear_folder(job.folder)
            write_json(job.folder / FORCED, command)


def end_forcing(run: Run) -> None:
    """A command's last act. A forced command whose jobs are all finished will start anew if it is repeated."""
    forced = {job.label: (job, command) for job in run.jobs if (command := _read_forcing(job))}
    unfinished = {label for label, (job, _) in forced.items() if not job.read_receipt()}
    for job, command in forced.values():
        if unfinished.isdisjoint(command["jobs"]):
            (job.folder / FORCED).unlink(missing_ok=True)


def _read_forcing(job: Job) -> dict | None:
    with suppress(FileNotFoundError, UserError):
        return dict(read_json(job.folder / FORCED))
    return None
