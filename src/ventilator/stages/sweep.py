"""`ventilator sweep`."""

import math
import shlex
from dataclasses import replace

import tomli_w
from optuna.trial import FrozenTrial, TrialState

from ventilator.commands import answer
from ventilator.errors import UserError, describe_unknown
from ventilator.files import write_bytes
from ventilator.jobs.search_space import SearchSpace
from ventilator.jobs.trials import Search, Trial
from ventilator.report.plots import plot_sweep, render
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import Run
from ventilator.runs.planning import plan_run
from ventilator.runs.spelling import list_options
from ventilator.runs.workspace import Workspace
from ventilator.settings import to_arguments
from ventilator.stages.config import normalise, read_toml
from ventilator.stages.console import format_folds, format_score, say, say_table
from ventilator.stages.execution import Executor
from ventilator.stages.options import Sweep
from ventilator.stages.shared import cache_features, cache_recovery, expects_gpu, make_request, open_data

MOST_TRIALS = 1000
STATES = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "stopped early", TrialState.FAIL: "diverged"}


def main(options: Sweep) -> None:
    executor = Executor(options)
    data = open_data(options.root, None, options.input)
    search = _plan_search(options, data, executor.deadline)
    told = {trial.number for trial in search.list_trials() if trial.state.is_finished()}
    work = {f"trial {number}": Trial(search, number) for number in range(search.count) if number not in told}
    say(f"Sweep {search.folder.name}: {len(work)} of {search.count} trials to do, device {executor.device}")

    def tell_news() -> None:
        for trial in search.list_trials():
            if trial.state.is_finished() and trial.number not in told:
                told.add(trial.number)
                say(f"Trial {trial.number} {STATES[trial.state]}: {'  '.join(_describe(search, trial))}")

    if executor.complete(dict(work), search.base.overrides["threads"], search.folder, tell_news):
        tell_news()
        search.require_same_code()
        _conclude(search)


def _plan_search(options: Sweep, data: Dataset, deadline: float) -> Search:
    if not 1 <= options.trials <= MOST_TRIALS:
        raise UserError(f"A sweep has 1 to {MOST_TRIALS} trials.")
    workspace = Workspace(options.root.resolve())
    request = make_request(options, expects_gpu(options, data))
    threads = request.overrides.get("threads") or 1  # trials side by side use the cores best
    fold_file = request.fold_file and request.fold_file.resolve()
    request = replace(request, overrides={**request.overrides, "threads": threads}, fold_file=fold_file)
    table = read_toml(options.file).get("search")
    space = SearchSpace({normalise(name): value for name, value in table.items()} if isinstance(table, dict) else {})
    space.check(request)
    plan = plan_run(workspace, data, request)
    if plan.settings.all_data:
        raise UserError("A sweep needs a CV score, and --all-data has none.")
    for fold in set(options.list_folds()) - set(known := range(plan.settings.folds)):
        raise describe_unknown("fold", fold, known)

    folder = workspace.locate_run(options.name or options.file.stem)
    count = int(min(options.trials, space.count_combinations()))
    search = Search(workspace, folder, data.folder.resolve(), request, space, options.list_folds(), count, deadline)
    search.begin(data)
    cache_features(data, plan.window, plan.settings)
    cache_recovery(data, plan.settings)
    return search


def _describe(search: Search, trial: FrozenTrial) -> tuple[str, str]:
    return format_score(_get_score(trial)), shlex.join(to_arguments(search.space.read_values(trial.params)))


def _get_score(trial: FrozenTrial) -> float | None:
    return trial.value if trial.state == TrialState.COMPLETE else None


def _conclude(search: Search) -> None:
    trials = search.list_trials()
    ranked = sorted(trials, key=lambda trial: math.inf if (score := _get_score(trial)) is None else score)
    say_table(
        ("trial", "state", "MAE", "settings"), [(t.number, STATES[t.state], *_describe(search, t)) for t in ranked]
    )
    if _get_score(ranked[0]) is None:
        raise UserError("Every trial diverged. Search lower learning rates.")

    values = [search.space.read_values(trial.params) for trial in trials]
    by_setting = {name: [each[name] for each in values] for name in search.space.table}
    write_bytes(search.folder / "sweep.png", render(plot_sweep(list(map(_get_score, trials)), dict(by_setting))))
    best = Run(search.locate_trial(ranked[0].number))
    recipe = {"input": best.data.input} | list_options(best)
    recipe.pop("threads", None)
    if "lung_share" not in best.config["request"]["overrides"]:  # it followed from the steps, which may be raised
        recipe.pop("lung_share", None)
    write_bytes(search.folder / "best.toml", tomli_w.dumps(recipe).encode())
    answer(trials=[{"trial": t.number, "mae": _get_score(t), **values[t.number]} for t in ranked])
    where = format_folds(search.folds) if search.folds else "all folds"
    say(f"The best score flatters, since it was chosen on the breaths that it is measured on ({where}).")
    say(f"Confirm it with other folds or seeds: run --config {search.folder / 'best.toml'} --name NAME")
    say(f"Plot: {search.folder / 'sweep.png'}")
