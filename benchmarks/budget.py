"""How much of `--budget-hours` a whole command takes, from nothing. Run it on a quiet machine.

python benchmarks/budget.py FOLDER HOURS [HOURS ...]
"""

import sys
import tempfile
from pathlib import Path

from common import print_row, read_cv, time_command

from ventilator.runs.folder import Run
from ventilator.runs.spelling import describe_run


def main(folder: str, *budgets: str) -> None:
    print_row("Budget, min", "Used", "MAE, network alone", "With recovery", "Settings")
    for hours in map(float, budgets):
        with tempfile.TemporaryDirectory() as scratch:
            seconds = time_command("--input", folder, "--root", scratch, "--name", "x", "--budget-hours", hours)
            cv = read_cv(Path(scratch), "x")
            chosen = describe_run(Run(Path(scratch) / "outputs/x"))
        print_row(
            f"{60 * hours:g}", f"{seconds / 3600 / hours:.0%}", f"{cv['network_mae']:.3f}", f"{cv['mae']:.4f}", chosen
        )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
