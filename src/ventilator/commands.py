"""Running a stage from Python.

It gets a process of its own, so it sees the code as it now is on disk, and a script needs no `__main__` guard.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from ventilator.errors import UserError
from ventilator.settings import to_arguments

RESULT_FILE = "VENTILATOR_RESULT_FILE"  # the environment variable that tells a stage where to answer

began = time.time()  # when this process's command did


def start_clock() -> None:
    global began
    began = time.time()


def command(stage: str, *arguments: str | Path, **options: Any) -> dict[str, Any]:
    """Do what `ventilator STAGE ARGUMENTS --options` does, and return its answer. Its failures raise UserError."""
    words = [sys.executable, "-P", "-m", "ventilator", stage, *map(str, arguments), *to_arguments(options)]
    with tempfile.TemporaryDirectory() as folder:
        result_path = Path(folder) / "result.json"
        environment = os.environ | {RESULT_FILE: str(result_path), "PYTHONPATH": _list_search_path()}
        process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment)
        lines = []
        try:
            for line in process.stdout or ():
                print(line, end="", flush=True)  # a notebook shows only what passes through Python
                lines.append(line)
        except BaseException:
            process.terminate()
            raise
        finally:
            process.communicate()
        result = json.loads(result_path.read_text()) if result_path.exists() else {}
    if process.returncode:
        raise UserError(result.get("error") or "".join(lines[-30:]))
    return result


def answer(**result: Any) -> None:
    """For a stage: pass these values to the Python caller, if there is one."""
    if path := os.environ.get(RESULT_FILE):
        Path(path).write_text(json.dumps(result))


def _list_search_path() -> str:
    """The child must find the same packages, also where a notebook has added to `sys.path`."""
    return os.pathsep.join([*filter(None, sys.path), str(Path(__file__).parent.parent)])
