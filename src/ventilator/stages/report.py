"""`ventilator report`."""

from ventilator.report.page import write_report
from ventilator.runs.workspace import Workspace
from ventilator.stages.console import say
from ventilator.stages.options import WithInput


def main(options: WithInput) -> None:
    workspace = Workspace(options.root)
    run = workspace.open_run(options.name)
    say(f"Report: {write_report(run, workspace.open_data_of(run, options.input))}")
