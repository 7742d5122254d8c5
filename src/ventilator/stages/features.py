"""`ventilator features`."""

from ventilator.data.breaths import choose_window
from ventilator.runs.planning import choose_settings
from ventilator.runs.workspace import Workspace
from ventilator.stages.console import say
from ventilator.stages.options import Setup
from ventilator.stages.shared import cache_features, make_plan, make_request, open_data


def main(options: Setup) -> None:
    data = open_data(options.root, options.name, options.input)
    if options.name is None:  # features depend on neither the folds nor the device, and both take seconds to find
        settings = choose_settings(Workspace(options.root), data, make_request(options))[1]
    else:
        settings = make_plan(options, data).settings
    breaths, steps, columns = cache_features(data, choose_window(data.train, settings.all_steps), settings)
    say(f"Features: {breaths:,} breaths x {steps} steps x {columns} columns, cached in {data.train_file.folder.parent}")
