"""`ventilator features`."""

from ventilator.stages.console import say
from ventilator.stages.options import Setup
from ventilator.stages.shared import cache_features, make_plan, open_data


def main(options: Setup) -> None:
    data = open_data(options)
    plan = make_plan(options, data)
    breaths, steps, columns = cache_features(data, plan.window, plan.settings)
    say(f"Features: {breaths:,} breaths x {steps} steps x {columns} columns, cached in {data.train_file.folder.parent}")
