"""`ventilator simulate`."""

from ventilator.simulation.folders import write_simulated
from ventilator.stages.console import Progress, say
from ventilator.stages.options import Simulate


def main(options: Simulate) -> None:
    with Progress("Simulating", options.train_breaths + options.test_breaths) as progress:
        write_simulated(options.out, options.train_breaths, options.test_breaths, options.seed, progress.advance)
    say(f"Simulated {options.train_breaths:,} training and {options.test_breaths:,} test breaths in {options.out}")
