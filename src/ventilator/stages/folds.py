"""`ventilator folds`."""

import numpy as np

from ventilator.stages.console import say
from ventilator.stages.options import Setup
from ventilator.stages.shared import make_plan, open_data


def main(options: Setup) -> None:
    plan = make_plan(options, open_data(options.root, options.name, options.input))
    say(f"Folds of {', '.join(map(str, np.bincount(plan.folds)))} breaths: {plan.fold_path}")
