"""`ventilator recover`."""

from ventilator.data.breaths import read_breaths
from ventilator.recovery.recover import tabulate_recovered
from ventilator.stages.console import Progress, say
from ventilator.stages.options import Recover
from ventilator.stages.out_file import require_safe_output, write_output
from ventilator.stages.shared import say_odd_lengths


def main(options: Recover) -> None:
    require_safe_output(options.out, options.file)
    breaths = read_breaths(options.file, labelled=False)
    say_odd_lengths(options.file, breaths)
    with Progress("Recovering", len(breaths)) as progress:
        found = tabulate_recovered(breaths, progress.advance)
    write_output(options.out, found)
    if len(ids := found["id"]):
        scored = len(breaths.scored_rows)
        say(f"Recovered {len(ids):,} of {scored:,} scored rows ({len(ids) / scored:.1%}): {options.out}")
    else:
        say(f"Recovered nothing: {options.file} does not follow the rig's controller, or has too few digits.")
