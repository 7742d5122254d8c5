"""A command in a process of its own, which imports the package anew but finds torch and the like already loaded."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path


def run_apart(status, *arguments):
    """Like `python -m ventilator`, it takes a package in the current folder first. Gives the output."""
    context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload(["ventilator.jobs.preload"])  # the server is shared with the jobs of other tests
    with tempfile.NamedTemporaryFile() as log:
        process = context.Process(target=_run, args=(list(map(str, arguments)), log.name))
        process.start()
        process.join(200)
        process.kill()
        output = Path(log.name).read_text()
    assert (process.exitcode, "Traceback" in output) == (status, False), output
    return output


def _run(arguments, log):
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    for name in [name for name in sys.modules if name.split(".")[0] == "ventilator"]:
        del sys.modules[name]
    sys.path.insert(0, str(Path.cwd()))
    from ventilator.stages.cli import main

    sys.exit(main(arguments))
