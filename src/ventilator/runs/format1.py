"""How runs of format 1 differ. They are read as they are, and never rewritten just to be opened."""

import json
from pathlib import Path
from typing import Any

import safetensors

from ventilator.errors import UserError
from ventilator.files import digest_file, read_json
from ventilator.runs.step import Record


def upgrade_settings(saved: dict[str, Any]) -> dict[str, Any]:
    """Settings that came later get the values that describe what format 1 did."""
    if "head" in saved:
        return saved
    later = {"head": "point", "expected_error": False, "target_loss": 0.0, "lung_share": 0.0, "lung_steps": 0.0}
    return later | saved | {"learn_recovered": False}  # it applied to the gap filler, and never to the network


def read_trained(weights: Path, origin: str, receipt_path: Path) -> Record | None:
    """Weights had no record of their own. They named their origin, and a finished job's receipt had their digest."""
    try:
        with safetensors.safe_open(weights, "np") as file:
            if json.loads(file.metadata()["notes"]).get("origin") != origin:
                return None
    except (FileNotFoundError, safetensors.SafetensorError, ValueError):
        return None
    files = {weights.name: digest_file(weights)}
    try:
        listed = read_json(receipt_path)["files"]
    except (FileNotFoundError, UserError):
        listed = files
    return {"files": files, "origin": origin} if listed.get(weights.name) == files[weights.name] else None
