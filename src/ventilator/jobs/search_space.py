"""The `[search]` table of a sweep file: what may be tried, and drawing from it."""

import itertools
import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import optuna

from ventilator.data.features import edit_features
from ventilator.errors import UserError, describe_unknown
from ventilator.runs.code import name_parts
from ventilator.runs.planning import Request
from ventilator.settings import Settings, resolve_settings

FEATURE_EDITS = ("add_features", "drop_features")
FIXED = ("folds", "fold_seed", "all_data", "threads")  # trials must be scored on the same breaths, side by side
SPREAD_TRIALS = 5  # the first cover each setting evenly; then the sampler follows the scores
SIGNIFICANT_DIGITS = 3  # of a drawn number, so that it can be typed


@dataclass(frozen=True)
class SearchSpace:
    """Each setting has a list of values, or a range: `low`, `high` and perhaps `log` or `step`."""

    table: Mapping[str, Any]

    def check(self, base: Request) -> None:
        if not isinstance(self.table, dict) or not self.table:
            raise UserError("A sweep file needs a [search] table, such as: width = [48, 64, 96]")
        examples = vars(Settings()) | dict.fromkeys(FEATURE_EDITS, ())
        for name, choices in self.table.items():
            if name not in examples or name in FIXED:
                raise describe_unknown("setting to search", name, (name for name in examples if name not in FIXED))
            for value in self._list_extremes(name, choices):
                if not _is_like(value, examples[name]):
                    raise UserError(f"[search] {name}: {value!r} is not a value like {examples[name]!r}.")
                request = apply_values(base, {name: value})
                name_parts(resolve_settings(request.preset or "quick", request.overrides))

    def _list_extremes(self, name: str, choices: Any) -> list[Any]:
        if isinstance(choices, list) and choices:
            return choices
        if not isinstance(choices, dict) or not {"low", "high"} <= choices.keys() <= {"low", "high", "log", "step"}:
            raise UserError(f"[search] {name} must be a list, or a range such as {{ low = 1, high = 9, log = true }}.")
        try:
            _make_distribution(name, choices)
        except (ValueError, TypeError) as error:
            raise UserError(f"[search] {name}: {error}") from None
        return [choices["low"], choices["high"]]

    def count_combinations(self) -> float:
        return math.prod(len(choices) if isinstance(choices, list) else math.inf for choices in self.table.values())

    def draw(self, study: optuna.Study, trial: optuna.trial.FrozenTrial) -> dict[str, Any]:
        """The sampler's choice. Among lists alone it may repeat itself, and then an untried combination stands in."""
        distributions = self.get_distributions()
        drawn = {name: study.sampler.sample_independent(study, trial, name, d) for name, d in distributions.items()}
        if trial.number < SPREAD_TRIALS:
            drawn = {name: _spread(name, each, trial.number) for name, each in distributions.items()}
        tried = [other.params for other in study.trials]
        if drawn not in tried or self.count_combinations() == math.inf:
            return drawn
        places = itertools.product(*(range(len(choices)) for choices in self.table.values()))
        untried = [new for each in places if (new := dict(zip(self.table, each, strict=True))) not in tried]
        return min(untried, key=lambda new: sum(new[name] != drawn[name] for name in new), default=drawn)

    def get_distributions(self) -> dict[str, optuna.distributions.BaseDistribution]:
        return {name: _make_distribution(name, choices) for name, choices in self.table.items()}

    def read_values(self, drawn: Mapping[str, Any]) -> dict[str, Any]:
        values = {}
        for name, choices in self.table.items():
            if isinstance(choices, list):
                values[name] = choices[drawn[name]]
            elif isinstance(drawn[name], float):
                rounded = float(f"{drawn[name]:.{SIGNIFICANT_DIGITS}g}")
                values[name] = min(max(rounded, choices["low"]), choices["high"])
            else:
                values[name] = round(drawn[name] / 4) * 4 if name == "width" else drawn[name]
        return values


def apply_values(base: Request, values: Mapping[str, Any]) -> Request:
    overrides = {**base.overrides, **{name: value for name, value in values.items() if name not in FEATURE_EDITS}}
    if values.keys() & {"features", *FEATURE_EDITS}:
        features = overrides.get("features") or resolve_settings(base.preset or "quick", {}).features
        overrides["features"] = edit_features(features, *(values.get(edit, ()) for edit in FEATURE_EDITS))
    return replace(base, overrides=overrides)


def _make_distribution(name: str, choices: Any) -> optuna.distributions.BaseDistribution:
    if isinstance(choices, list):  # by place, since Optuna takes no lists as values
        return optuna.distributions.CategoricalDistribution(list(range(len(choices))))
    if type(getattr(Settings, name, None)) is int:
        return optuna.distributions.IntDistribution(**choices)
    if type(getattr(Settings, name, None)) is float:
        return optuna.distributions.FloatDistribution(**choices)
    raise ValueError("only numbers have a range. Give a list.")


def _spread(name: str, distribution: Any, number: int) -> Any:
    """A Latin hypercube: each of the first trials has its own fifth of each range."""
    place = random.Random(name).sample(range(SPREAD_TRIALS), SPREAD_TRIALS)[number]
    if isinstance(distribution, optuna.distributions.CategoricalDistribution):
        return place % len(distribution.choices)
    low, high, step = distribution.low, distribution.high, distribution.step
    share = (place + 0.5) / SPREAD_TRIALS
    value = low * (high / low) ** share if distribution.log else low + share * (high - low)
    return low + step * round((value - low) / step) if step else float(value)


def _is_like(value: Any, example: Any) -> bool:
    if isinstance(example, tuple):
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    return type(value) is type(example) or (type(value) is int and type(example) is float)
