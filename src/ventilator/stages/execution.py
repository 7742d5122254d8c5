"""Sending work to local processes or to Slurm, for `train` and `sweep`."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import joblib

from ventilator.errors import UserError
from ventilator.jobs import local, slurm
from ventilator.jobs.budget import Machine
from ventilator.stages.console import say
from ventilator.stages.options import Work
from ventilator.training.devices import choose_device, list_devices


class Executor:
    def __init__(self, options: Work) -> None:
        for option, value in (("--workers", options.workers), ("--max-hours", options.max_hours)):
            if value is not None and not value > 0:
                raise UserError(f"{option} must be more than 0.")
        self.is_local = options.executor == "local"
        if self.is_local and options.slurm:
            raise UserError("--slurm goes with --executor slurm.")
        if not self.is_local and options.workers:
            raise UserError("--workers is for local jobs. Slurm decides that by itself.")
        self.slurm = {} if self.is_local else slurm.parse_parameters(options.slurm)
        self.options = options
        self.deadline = time.time() + 3600 * (options.max_hours or math.inf)
        # A cluster's login node need not have the device that its jobs will use.
        self.device = choose_device(options.device) if self.is_local else options.device
        self.machine = Machine(self.list_slots, shares_last_round=self.device == "cpu" and not options.workers)

    def list_slots(self, threads: int) -> list[str]:
        """A device for each local worker."""
        devices = list_devices(self.device)
        enough = max(1, joblib.cpu_count() // threads) if self.device == "cpu" else len(devices)
        return [devices[slot % len(devices)] for slot in range(self.options.workers or enough)]

    def complete(self, work: dict[str, local.Errand], threads: int, folder: Path, tick: local.Tick) -> bool:
        """Whether all is finished, which it may not be under --max-hours. `work` goes by label."""
        outcomes = self._run(list(work.values()), threads, folder, tick)
        failures = [f"{label}: {end.failure}" for label, end in zip(work, outcomes, strict=True) if end.failure]
        if failures:
            raise UserError(f"{len(failures)} of {len(work)} jobs failed; the others are kept.\n" + "\n".join(failures))
        if is_paused := any(outcome.paused for outcome in outcomes):
            say(f"Stopped at --max-hours with all progress saved in {folder}. The same command carries on.")
        return not is_paused

    def _run(self, work: Sequence[local.Errand], threads: int, folder: Path, tick: local.Tick) -> list[local.Outcome]:
        if self.is_local:
            return local.run_locally(work, self.list_slots(threads), self.machine.shares_last_round, tick)
        return slurm.run_on_slurm(work, self.device, threads, self.slurm, folder.resolve() / ".slurm", tick)
