"""Options from a TOML file."""

import tomllib
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from ventilator.errors import UserError, describe_unknown
from ventilator.settings import Settings, to_arguments, to_option
from ventilator.stages.options import Pipeline, Setup, Sweep

PATHS = ("input", "root", "fold_file", "resume_from", "plugin")  # relative to the file
# Sending and discarding are asked for by a person each time, never by a file that may be somebody else's.
NOT_IN_FILES = ("config", "file", "settings", "submit", "force")
DISPLACED = {  # a file's options that give way to one that is typed
    "folds": ["fold_file"],
    "fold_seed": ["fold_file"],
    "fold_file": ["folds"],
    "budget_hours": ["steps"],
    "steps": ["budget_hours"],
    "fold": ["budget_hours"],
}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UserError(f"{path} is not a TOML file in UTF-8: {error}.") from None
    return {normalise(name): value for name, value in content.items()}


def normalise(name: str) -> str:
    return name.strip("-").lower().replace("-", "_")


def read_arguments(parsed: object, typed: Sequence[str]) -> list[str]:
    """What the stage's files add to the command line that was typed."""
    if not isinstance(parsed, Setup):
        return []
    options: dict[str, Any] = {}
    for path in (parsed.config, parsed.file if isinstance(parsed, Sweep) else None):
        options |= _read_options(path) if path else {}
    given = {normalise(word.split("=")[0]).removeprefix("no_") for word in typed if word.startswith("--")}
    overruled = given.union(*(DISPLACED.get(name, ()) for name in given))
    wanted = {name: value for name, value in options.items() if name in set(_list_names(type(parsed))) - overruled}
    for path in wanted.get("plugin", ()):
        _require_outside_runs(path)
    return to_arguments(wanted)


def _list_names(*kinds: type) -> list[str]:
    return sorted({field.name for kind in (*kinds, Settings) for field in fields(kind)} - set(NOT_IN_FILES))


def _read_options(path: Path) -> dict[str, Any]:
    options = read_toml(path)
    options.pop("search", None)
    for name, value in options.items():
        if name not in (known := _list_names(Pipeline, Sweep)):
            raise describe_unknown(f"option in {path}:", name, [*known, "search"])
        if isinstance(value, dict):
            raise UserError(f"{path}: {name} must be a value or a list, as {to_option(name)} takes. See `sweep`.")
        if name in PATHS:
            values = value if isinstance(value, list) else [value]
            options[name] = [path.absolute().parent / Path(str(each)).expanduser() for each in values]
    return options


def _require_outside_runs(plugin: Path) -> None:
    from ventilator.runs.folder import find_enclosing_run

    if run := find_enclosing_run(plugin.resolve()):
        raise UserError(f"The config file names code inside the run {run}. To execute it, name it: --plugin {plugin}")
