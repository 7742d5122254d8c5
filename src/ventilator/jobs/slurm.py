"""Running a list of tasks on a Slurm cluster, through submitit."""

import getpass
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import submitit

from ventilator.errors import UserError
from ventilator.jobs.local import Errand, Outcome, Tick, attempt
from ventilator.training.devices import choose_device

POLL_SECONDS = 5
LONGEST_SILENCE = 900  # s
SLURM_DEFAULTS = {"time": 720, "job_name": "ventilator"}  # minutes
SLURM_REQUEUES = 100


def parse_parameters(assignments: Sequence[str]) -> dict[str, Any]:
    """["partition=gpu", "time=600"] as submitit takes them."""
    parameters: dict[str, Any] = {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        if not value:
            raise UserError(f"--slurm takes name=value, such as partition=gpu, not {assignment!r}.")
        parameters[name.replace("-", "_")] = int(value) if value.isdecimal() else value
    if not isinstance(parameters.get("time", 0), int):  # sbatch would take 10:00:00, but submitit could not requeue
        raise UserError("--slurm time= takes whole minutes, such as time=600.")
    if not shutil.which("sbatch"):
        raise UserError("--executor slurm needs sbatch, which this machine does not have.")
    return parameters


class _SlurmAttempt:
    def __call__(self, task: Errand, device: str) -> Outcome:
        return attempt(lambda name: task(choose_device(name)), device)

    def checkpoint(self, *arguments: Any) -> Any:
        """submitit calls this on pre-emption and at the time limit. The task resumes from its own checkpoints."""
        return submitit.helpers.DelayedSubmission(self, *arguments)


def run_on_slurm(
    tasks: Sequence[Errand], device: str, threads: int, parameters: Mapping[str, Any], logs: Path, tick: Tick
) -> list[Outcome]:
    """A Slurm job per task, on a file system that the nodes share. Leaving early cancels them."""
    jobs = []
    try:
        try:
            executor = submitit.SlurmExecutor(logs, max_num_timeout=SLURM_REQUEUES)
            resources = {"cpus_per_task": threads} | ({"gpus_per_node": 1} if device.startswith("cuda") else {})
            executor.update_parameters(**{**SLURM_DEFAULTS, **resources, **parameters})
            for task in tasks:
                jobs.append(executor.submit(_SlurmAttempt(), task, device))
        except (RuntimeError, ValueError, TypeError) as error:
            raise UserError(f"Slurm did not take the jobs: {error}") from error
        _wait_for([job.job_id for job in jobs], tick)
    except BaseException:
        for job in jobs:
            job.cancel(check=False)
        raise
    return [_read_slurm_outcome(job) for job in jobs]


def _wait_for(job_ids: Sequence[str], tick: Tick) -> None:
    """Asks squeue, which every cluster has; submitit asks sacct, which needs accounting."""
    command = ["squeue", "--all", "--user", getpass.getuser(), "--noheader", "--format=%A"]
    last_answer = time.monotonic()
    while True:
        listing = subprocess.run(command, capture_output=True, text=True, check=False)
        if listing.returncode == 0:
            last_answer = time.monotonic()
            if set(job_ids).isdisjoint(listing.stdout.split()):
                return
        elif time.monotonic() - last_answer > LONGEST_SILENCE:
            raise UserError(f"squeue keeps failing ({listing.stderr.strip()}). The same command carries on.")
        tick()
        time.sleep(POLL_SECONDS)


def _read_slurm_outcome(job: Any) -> Outcome:
    if job.paths.result_pickle.exists():
        with suppress(RuntimeError):
            return job.result()
    return Outcome(failure=f"Slurm job {job.job_id} ended without a result. See {job.paths.stderr}.")
