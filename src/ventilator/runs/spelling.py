"""A run, spelt as the options of a command."""

import shlex
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from ventilator.errors import UserError
from ventilator.runs.folder import Run
from ventilator.settings import PRESETS, Settings, resolve_settings, to_arguments


def refer_to(run: Run) -> str:
    """What a command needs to train it further."""
    return shlex.join(to_arguments({"name": run.name, "plugin": run.config.get("plugins") or None}))


def describe_run(run: Run) -> str:
    """For a trained run, options that can be pasted."""
    if run.kind == "blend":
        return " + ".join(member.run.name for member in run.members)
    if run.kind == "imported":
        return f"from {run.config['imported']['test']}"
    return shlex.join(to_arguments(list_options(run)))


def list_options(run: Run) -> dict[str, Any]:
    """The fewest options that start a run with these settings."""
    preset, settings, request = run.config["preset"], run.settings, run.config["request"]
    usual = PRESETS.get(preset, Settings())
    options = {"preset": preset, "plugin": run.config.get("plugins"), "fold_file": request["fold_file"]}
    if settings.backbone != usual.backbone:
        options["backbone"] = settings.backbone
    with suppress(UserError):  # a plugin's backbone has the preset's own rates
        usual = resolve_settings(preset, {"backbone": settings.backbone})
    options = {name: value for name, value in options.items() if value}
    options |= {name: value for name, value in asdict(settings).items() if value != getattr(usual, name)}
    # These two are chosen for a run unless it was given them.
    if "lung_share" in request["overrides"]:
        options["lung_share"] = settings.lung_share
    if not request["overrides"].get("threads"):
        options.pop("threads", None)
    if edits := _list_feature_edits(usual.features, settings.features):
        del options["features"]
    return options | edits


def _list_feature_edits(usual: tuple[str, ...], own: tuple[str, ...]) -> dict[str, list[str]]:
    """Empty if they are the usual ones, or shorter to list in full."""
    kept = [name for name in usual if name in own]
    added = list(own[len(kept) :])
    if len(kept) <= len(usual) / 2 or (*kept, *added) != own:
        return {}
    edits = {"add_features": added, "drop_features": [name for name in usual if name not in own]}
    return {option: names for option, names in edits.items() if names}
