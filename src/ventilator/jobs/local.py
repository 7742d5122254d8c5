"""Running a list of tasks on local cores or on one GPU each. One task's failure spares the others."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from ventilator.errors import OutOfTime, UserError, explain_error

POLL_SECONDS = 0.5

Errand = Callable[[str], object]  # takes a device
Tick = Callable[[], object]


@dataclass(frozen=True)
class Outcome:
    paused: bool = False
    failure: str | None = None
    result: Any = None


def attempt(task: Errand, device: str) -> Outcome:
    try:
        return Outcome(result=task(device))
    except OutOfTime:
        return Outcome(paused=True)
    except Exception as error:
        return Outcome(failure=explain_error(error) or traceback.format_exc())


def run_locally(tasks: Sequence[Errand], slots: Sequence[str], crowd: bool, tick: Tick) -> list[Outcome]:
    """A process per task, one at a time on each slot's device.

    With `crowd`, tasks too few to fill a last round join the round before it, so that no core idles:
    five folds on two cores take two and a half rounds, not three.
    """
    # Forking from a server that has imported torch saves each task seconds; only on Linux is that safe.
    context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload(["ventilator.jobs.preload"])
    waiting = list(range(len(tasks)))
    free = list(slots)
    stragglers = len(tasks) % len(slots) if crowd else 0
    running: dict[Any, tuple[int, str, BaseProcess]] = {}
    outcomes = [Outcome()] * len(tasks)
    try:
        while waiting or running:
            while waiting and (free or len(waiting) <= stragglers):
                index = waiting.pop(0)
                device = free.pop(0) if free else slots[0]
                receiver, sender = context.Pipe(duplex=False)
                process = context.Process(target=_work, args=(tasks[index], device, sender), daemon=True)
                process.start()
                running[receiver] = (index, device, process)
                sender.close()
            for receiver in wait(list(running), POLL_SECONDS):
                index, device, process = running[receiver]
                outcomes[index] = _collect(receiver, process)
                del running[receiver]
                free.append(device)
            tick()
    finally:
        for _, _, process in running.values():
            process.kill()
            process.join()
    return outcomes


def gather_results(tasks: Sequence[Errand], slots: Sequence[str], purpose: str) -> list[Any]:
    """For tasks that are of use only if all succeed."""
    outcomes = run_locally(tasks, slots, False, lambda: None)
    for outcome in outcomes:
        if outcome.failure:
            raise UserError(f"{purpose} failed: {outcome.failure}")
    return [outcome.result for outcome in outcomes]


def _collect(receiver: Any, process: BaseProcess) -> Outcome:
    with receiver:
        try:
            return receiver.recv()
        except EOFError:
            process.join()
            hint = ", as when memory runs out: try fewer --workers" if process.exitcode == -9 else ""
            return Outcome(failure=f"Its process died with status {process.exitcode}{hint}.")
        finally:
            process.join()


def _work(task: Errand, device: str, sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    sender.send(attempt(task, device))


def _leave_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
