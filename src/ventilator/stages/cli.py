"""The `ventilator` command: pick a stage, parse its options, and turn failures into one line."""

import importlib
import signal
import sys
from collections.abc import Sequence
from functools import partial

from ventilator.commands import answer, start_clock
from ventilator.errors import describe_unknown, explain_error
from ventilator.startup import keep_for_good

# Stage: its class in `options`, and its job. The module `stages.<stage>` has its `main`.
STAGES = {
    "run": ("Pipeline", "The whole pipeline, from CSV files to a submission"),
    "download": ("Download", "Fetch and unpack the competition's files"),
    "simulate": ("Simulate", "Write simulated files in the competition's format"),
    "folds": ("Setup", "Split the breaths with GroupKFold"),
    "features": ("Setup", "Parse the files and cache the features"),
    "train": ("Train", "Train a model per fold and seed; skips finished ones, resumes broken ones"),
    "sweep": ("Sweep", "Try many settings, and keep the best as a config file"),
    "predict": ("Predict", "Predict any file from a run's saved weights"),
    "recover": ("Recover", "Write the pressures that inverting the controller recovers; needs no model"),
    "ensemble": ("Ensemble", "Combine folds, seeds or runs, and write the submission"),
    "import": ("Import", "Make a run of somebody else's predictions, and lift them with recovery"),
    "export": ("Export", "Write a run's out-of-fold rows"),
    "runs": ("Root", "List all runs, the best first"),
    "compare": ("Compare", "Tell whether runs are really better than the first"),
    "report": ("WithInput", "Write a run's HTML report"),
    "submit": ("Submit", "Send a run's submission to Kaggle"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    start_clock()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments[:1] in (["-h"], ["--help"]):
        print("usage: ventilator [STAGE] [options]\n\nWithout a stage: run. For its options: ventilator STAGE --help\n")
        print("\n".join(f"  {stage:<10}{job}" for stage, (_, job) in STAGES.items()))
        return 0
    stage = arguments.pop(0) if arguments and not arguments[0].startswith("-") else "run"
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _run_stage(stage, arguments)
    except KeyboardInterrupt:
        print("\nInterrupted. Finished work is kept, and the same command carries on.", file=sys.stderr)
        return 130
    except Exception as error:
        if (reason := explain_error(error)) is None:
            raise
        print(f"Error: {reason}", file=sys.stderr)
        answer(error=reason)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 0


def _run_stage(stage: str, arguments: list[str]) -> None:
    import tyro

    from ventilator.stages import config, options

    if stage not in STAGES:
        raise describe_unknown("stage", stage, STAGES)
    class_name, job = STAGES[stage]
    markers = (tyro.conf.DisallowNone, tyro.conf.OmitArgPrefixes)
    kind = getattr(options, class_name)
    parse = partial(tyro.cli, kind, prog=f"ventilator {stage}", description=f"{job}.", config=markers)
    parsed = parse(args=arguments)
    if from_files := config.read_arguments(parsed, arguments):
        parsed = parse(args=arguments + from_files)
    with keep_for_good():
        module = importlib.import_module(f"ventilator.stages.{'import_' if stage == 'import' else stage}")
    module.main(parsed)
