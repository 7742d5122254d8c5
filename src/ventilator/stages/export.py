"""`ventilator export`."""

from ventilator.pipeline.held_out import load_held_out
from ventilator.runs.workspace import Workspace
from ventilator.stages.console import format_folds, say
from ventilator.stages.options import Export
from ventilator.stages.out_file import require_safe_output, write_output
from ventilator.stages.scores import say_notes


def main(options: Export) -> None:
    workspace = Workspace(options.root)
    run = workspace.open_run(options.name)
    data = workspace.open_data_of(run, options.input)
    held_out = load_held_out(run, data)
    table = held_out.tabulate()
    require_safe_output(options.out, data.train_file.path, list(table))
    write_output(options.out, table)
    say_notes(run)
    say(f"Wrote the {len(table['id']):,} scored rows of {format_folds(held_out.finished)} to {options.out}")
