"""`ventilator compare`."""

from dataclasses import asdict

import numpy as np

from ventilator.commands import answer
from ventilator.errors import UserError
from ventilator.pipeline.held_out import load_contender
from ventilator.pipeline.score import group_by_lung
from ventilator.pipeline.verdict import Contender, Difference, judge
from ventilator.runs.workspace import Workspace
from ventilator.stages.console import format_folds, say, say_table
from ventilator.stages.options import Compare
from ventilator.stages.scores import say_notes

RISK = 0.05  # of naming any false winner


def main(options: Compare) -> None:
    if len(options.runs) < 2:
        raise UserError("Name two or more runs. Each is compared with the first.")
    workspace = Workspace(options.root)
    runs = [workspace.open_run(name) for name in options.runs]
    data = workspace.open_data_of(runs[0], options.input)
    first, *others = (load_contender(run, data, options.recover) for run in runs)
    shared = ~np.isnan(np.sum([contender.errors for contender in (first, *others)], axis=0))
    if options.fold:
        shared &= np.isin(first.folds, options.fold)
    rows = np.bincount(data.train.find_owners(data.train.scored_rows), minlength=len(data.train)) * shared
    if not rows.any():
        raise UserError("These runs have no finished fold in common. Train the same --fold of each.")
    if not shared.all():
        say(f"On {format_folds(np.unique(first.folds[shared]).tolist())} alone.")

    differences = [judge(first, other, rows, RISK / len(others)) for other in others]
    answer(**{name: asdict(each) for name, each in zip(options.runs[1:], differences, strict=True)})
    if len(others) == 1:
        lungs = {lung: rows * own for lung, own in group_by_lung(data.train).items() if (rows * own).any()}
        lines = {"all": differences[0]} | {lung: judge(first, others[0], own) for lung, own in lungs.items()}
        _say_differences(("breaths", *options.runs), list(lines.items()))
    else:
        _say_differences(("run", options.runs[0], "its MAE"), list(zip(options.runs[1:], differences, strict=True)))
    for name, other, difference in zip(options.runs[1:], others, differences, strict=True):
        say(_give_verdict(options.runs[0], name, difference, first, other, shared))
    say("Intervals cover the luck of the breaths and of training" + (", for all runs at once." if others[1:] else "."))
    if data.record.simulated:
        say("Note: these are simulated breaths.")
    if options.recover and len({any(leaf.recovers for leaf in run.list_leaves()) for run in runs}) > 1:
        say("Note: only some of these runs have recovery. --no-recover compares their networks.")
    for run in runs:
        say_notes(run)


def _say_differences(titles: tuple[str, ...], lines: list[tuple[str, Difference]]) -> None:
    cells = [
        (label, f"{d.first:.4f}", f"{d.second:.4f}", f"{d.second - d.first:+.4f}", f"{d.low:+.4f} to {d.high:+.4f}")
        for label, d in lines
    ]
    say_table((*titles, "difference", "95% interval"), cells)


def _give_verdict(
    first_name: str, second_name: str, difference: Difference, first: Contender, second: Contender, shared: np.ndarray
) -> str:
    counts = [round(float(contender.models[shared].mean()), 1) for contender in (first, second)]
    unequal = ""
    if counts[0] != counts[1]:
        unequal = f" They combine {counts[0]:g} and {counts[1]:g} models a fold, which counts too."
    if difference.high < 0:
        return f"{second_name} is better than {first_name}.{unequal}"
    if difference.low > 0:
        return f"{first_name} is better than {second_name}.{unequal}"
    if difference.seeds_needed:
        seeds = max(difference.seeds_needed, int(min(counts)) + 1)
        remedy = f"If the difference is real, about {seeds} seeds each would settle it: --seeds {seeds}."
    else:
        remedy = "No fair number of seeds would settle so small a difference on these breaths."
    return f"Neither {first_name} nor {second_name} is clearly better. {remedy}"
