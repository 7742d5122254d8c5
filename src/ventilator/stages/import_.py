"""`ventilator import`."""

from ventilator.jobs.importing import import_run
from ventilator.runs.planning import choose_folds
from ventilator.runs.workspace import Workspace
from ventilator.settings import Settings
from ventilator.stages.console import Progress
from ventilator.stages.options import Import
from ventilator.stages.scores import say_results
from ventilator.stages.shared import open_data


def main(options: Import) -> None:
    workspace = Workspace(options.root)
    folder = workspace.locate_run(options.name)
    data = open_data(options.root, options.name, options.input)
    folds = choose_folds(workspace, data, options.fold_file, Settings())[1]
    files = {"test": options.test, "oof": options.oof} if options.oof else {"test": options.test}
    with Progress("Importing", len(data) if options.oof else len(data.test)) as progress:
        run = import_run(folder, data, files, folds, options.recover, options.force, progress.advance)
    say_results(run, data)
