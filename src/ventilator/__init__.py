"""A pipeline for Kaggle's Ventilator Pressure Prediction. docs/python.md describes the names that are public."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ventilator.commands import command
from ventilator.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from ventilator.api import LoadedRun

__all__ = ["UserError", "command", "load_run", "recover", "run"]


def load_run(
    folder: str | Path,
    device: str = "auto",
    recover: bool | None = None,
    plugin: str | Path | Sequence[str | Path] = (),
) -> "LoadedRun":
    """Load the run in `folder`, such as "outputs/quick". It may be read-only, and needs none of its data."""
    from ventilator.api import LoadedRun  # imports torch

    return LoadedRun(folder, device, recover, [plugin] if isinstance(plugin, str | Path) else plugin)


def run(**options: Any) -> "LoadedRun":
    """Do what `ventilator run` does with these options, and load the run."""
    result = command("run", **options)
    return load_run(result["run"], options.get("device", "auto"), plugin=result["plugins"])


def recover(frame: "pd.DataFrame") -> "pd.DataFrame":
    """`id` and `pressure` of the rows that are recovered without a model, with their index in `frame`."""
    from ventilator.frames import recover_frame

    return recover_frame(frame)
