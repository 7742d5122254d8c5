"""A pipeline for Kaggle's Ventilator Pressure Prediction. The public names are `load_run` and `UserError`."""

from pathlib import Path
from typing import TYPE_CHECKING

from ventilator.errors import UserError

if TYPE_CHECKING:
    from ventilator.api import LoadedRun

__all__ = ["UserError", "load_run"]


def load_run(folder: str | Path, device: str = "auto", recover: bool = True) -> "LoadedRun":
    """Load the run in `folder`, such as "outputs/quick". It may be read-only, and needs none of its data."""
    from ventilator.api import LoadedRun  # imports torch

    return LoadedRun(folder, device, recover)
