"""`ventilator simulate`."""

from functools import partial

import joblib

from ventilator.runs.workspace import Workspace
from ventilator.simulation.marked_files import Simulator, write_simulated
from ventilator.stages.console import Progress, say
from ventilator.stages.options import Simulate


def main(options: Simulate) -> None:
    counts = options.train_breaths, options.test_breaths
    learned = _load_simulator(options) if options.like else None
    with Progress("Simulating", sum(counts)) as progress:
        write_simulated(options.out, *counts, options.seed, progress.advance, learned)
    say(f"Simulated {options.train_breaths:,} training and {options.test_breaths:,} test breaths in {options.out}")


def _load_simulator(options: Simulate) -> Simulator:
    from ventilator.jobs.saved_models import load_lungs  # imports torch
    from ventilator.pipeline.made_up import simulate_like

    workspace = Workspace(options.root)
    run = workspace.open_run(options.like)
    lungs = load_lungs(run)
    data = workspace.open_data_of(run, options.input)
    return partial(simulate_like, lungs, data.train, data.load_recovery("train", joblib.cpu_count()).setting)
