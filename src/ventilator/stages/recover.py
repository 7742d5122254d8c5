"""`ventilator recover`."""

import joblib
import numpy as np

from ventilator.data.breaths import read_breaths
from ventilator.data.grid import to_pressure
from ventilator.data.tables import write_csv
from ventilator.rig.recovery import RECOVERY_STEPS, recover_pressures
from ventilator.runs.predictions import DECIMALS
from ventilator.stages.console import Progress, say
from ventilator.stages.options import Recover
from ventilator.stages.shared import require_separate, say_odd_lengths


def main(options: Recover) -> None:
    require_separate(options.out, options.file)
    breaths = read_breaths(options.file, labelled=False)
    say_odd_lengths(options.file, breaths)
    everything = np.arange(len(breaths))
    with Progress("Recovering", len(breaths)) as progress:
        level = recover_pressures(breaths, everything, None, joblib.cpu_count(), progress.advance).level
    ids = breaths.id[breaths.locate(everything, RECOVERY_STEPS)[0][level >= 0]]
    order = np.argsort(ids, kind="stable")
    write_csv(options.out, {"id": ids[order], "pressure": to_pressure(level[level >= 0][order]).round(DECIMALS)})
    if len(ids):
        scored = len(breaths.scored_rows)
        say(f"Recovered {len(ids):,} of {scored:,} scored rows ({len(ids) / scored:.1%}): {options.out}")
    else:
        say(f"Recovered nothing: {options.file} does not follow the rig's controller, or has too few digits.")
