"""Everything that decides a run's result, and the presets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple

from ventilator.errors import UserError, describe_unknown
from ventilator.registry import BACKBONES, HEADS, Entry, find_backbone

FULL_SIZE = 75_450  # the competition's training breaths
QUICK_SIZE = 2_000  # breaths for which `quick` was tuned
LARGE_SIZE = 10_000  # from here on, the default preset is one for the full data
FEWEST_STEPS = 200
PLAIN_LUNG_STEPS = 0.35  # times the network's
SHORT_OF_DATA = 40  # epochs; a network that sees each breath less often is short of steps instead

DEFAULT_FEATURES = (
    "starter", "lung", "clock", "phase", "pace", "valve", "volume", "lags", "differences", "roughness",
)  # fmt: skip


def _setting(default: Any, meaning: str, lowest: float | None = None, highest: float = math.inf) -> Any:
    return field(default=default, metadata={"help": meaning, "lowest": lowest, "highest": highest})


@dataclass(frozen=True)
class Settings:
    """The defaults are the `quick` preset."""

    backbone: str = _setting("bilstm", f"One of: {', '.join(BACKBONES)}.")
    head: str = _setting("point", f"The output and its loss. One of: {', '.join(HEADS)}.")
    steps: int = _setting(7500, "Optimiser steps per model.", 1, 1e8)
    recover: bool = _setting(True, "Recover exact pressures and fill the gaps. Without it: the network alone.")
    folds: int = _setting(5, "Number of folds.", 2, 1000)
    fold_seed: int = _setting(0, "Seed of the split.", 0, 2**32 - 1)
    seed: int = _setting(0, "First seed of the models.", 0, 2**32 - 1)
    seeds: int = _setting(1, "Models per fold.", 1, 1000)
    all_data: bool = _setting(False, "The final fit: train on every breath. It has no CV score.")
    warm_start: str = _setting("", "Start each fold from the same fold's weights in this run.")
    pseudo_labels: str = _setting("", "Also train each fold on the same fold's test predictions in this run.")
    width: int = _setting(64, "Width of the backbone, a multiple of 4.", 4, 8192)
    layers: int = _setting(3, "LSTM layers of bilstm and hybrid.", 1, 64)
    wavelet: str = _setting("db1", "deepmc's wavelet, by its name in PyWavelets.")
    wavelet_levels: int = _setting(5, "deepmc's levels; 0 leaves the wavelets out.", 0)
    attention: bool = _setting(True, "deepmc's two levels of attention.")
    features: tuple[str, ...] = _setting(DEFAULT_FEATURES, "Names of functions in data/features.py.")
    scaling: bool = _setting(True, "Standardise the inputs and the pressure, per fold.")
    target_pull: bool = _setting(True, "Let the head pull a breath toward targets that are multiples of 5 cmH2O.")
    expected_error: bool = _setting(True, "Also learn the error to expect of each of the network's predictions.")
    all_steps: bool = _setting(False, "Compute whole breaths, not just the window of scored steps.")
    batch_size: int = _setting(32, "Breaths per step.", 1)
    optimizer: Literal["muon", "adamw"] = _setting("muon", "For the weight matrices; AdamW does the rest.")
    learning_rate: float = _setting(0.011, "Peak rate, which falls linearly to zero.", 1e-9, 1e9)
    warmup: float = _setting(0.03, "Share of the steps over which the rate rises.", 0, 1)
    weight_decay: float = _setting(0.04, "On the weight matrices.", 0, 1e3)
    extra_targets: float = _setting(2.0, "Weight of the loss on pressure changes at lags 1 to 4.", 0, 1e3)
    target_loss: float = _setting(0.5, "Weight of the loss on the distance to the controller's target.", 0, 1e3)
    lung_share: float = _setting(0.95, "Share of the first batches that a learned lung makes; it falls to half.", 0, 1)
    mixup: float = _setting(0.0, "Chance that a breath is averaged with another.", 0, 1)
    lung_steps: float = _setting(0.35, "Steps of the lung that fills gaps, as a multiple of --steps.", 0, 1e3)
    filler_steps: float = _setting(0.25, "The gap filler's steps, as a multiple of --steps.", 0.001, 1e3)
    learn_recovered: bool = _setting(False, "Train the network on the test file's recovered rows too.")
    mixed_precision: bool = _setting(True, "Train the backbone in 16 bits where the device gains from it.")
    cuda_graph: bool = _setting(True, "Record a step on a CUDA GPU once, and replay it.")
    threads: int = _setting(0, "CPU threads per model; 0 shares the cores among the models.", 0, 1024)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            lowest, highest = setting.metadata["lowest"], setting.metadata["highest"]
            if lowest is not None and not lowest <= value <= highest:
                limits = f"from {lowest:.10g} to {highest:.10g}" if highest < math.inf else f"at least {lowest}"
                raise UserError(f"{to_option(setting.name)} must be {limits}, not {value}.")
        if self.width % 4:
            raise UserError(f"--width must be a multiple of 4, not {self.width}.")
        if self.learn_recovered and not self.recover:
            raise UserError("--learn-recovered goes against --no-recover, under which no test pressure is used.")
        if not self.features:
            raise UserError("--features needs at least one name.")

    def count_steps(self) -> dict[str, int]:
        """Optimiser steps of each model that a job trains, in order."""
        multiples = {"plain_lung": PLAIN_LUNG_STEPS if self.lung_share else 0, "network": 1}
        if self.recover:
            multiples |= {"filler": self.filler_steps, "lung": self.lung_steps}
        return {model: math.ceil(self.steps * multiple) for model, multiple in multiples.items() if multiple}


GAP_SETTINGS = ("recover", "filler_steps", "lung_steps")  # the plain network does not depend on these


class Size(NamedTuple):
    width: int
    layers: int
    batch_size: int
    learning_rate: float


# By the breaths that a network must get through before that size beats the one before. See docs/performance.md.
SIZES = {
    0: Size(32, 3, 64, 0.03),
    50_000: Size(48, 3, 64, 0.018),
    200_000: Size(64, 3, 32, 0.011),
    400_000: Size(96, 3, 64, 0.008),
    1_000_000: Size(128, 3, 64, 0.006),
    6_000_000: Size(256, 4, 256, 0.005),
    25_000_000: Size(512, 4, 512, 0.003),
}

PRESETS = {
    "demo": Settings(steps=400, learning_rate=0.018, weight_decay=0.15),
    "quick": Settings(),
    "laptop": Settings(steps=18_000, width=128, batch_size=64, learning_rate=0.006, lung_share=0),
    "gold": Settings(steps=60_000, folds=10, width=512, layers=4, batch_size=512, learning_rate=0.003, lung_share=0),
    "baseline": Settings(
        backbone="plain-lstm", steps=2000, recover=False, features=("starter",), scaling=False, target_pull=False,
        all_steps=True, optimizer="adamw", learning_rate=0.001, warmup=0, weight_decay=0, extra_targets=0,
        expected_error=False, target_loss=0, lung_share=0,
    ),
}  # fmt: skip


def to_option(name: str) -> str:
    return "--" + name.replace("_", "-")


def resolve_settings(preset: str, overrides: Mapping[str, Any], budget: float = 1.0) -> Settings:
    """The preset, fitted to the backbone and to a share of its steps, under whatever the user chose."""
    if preset not in PRESETS:
        raise describe_unknown("preset", preset, PRESETS)
    base = PRESETS[preset]
    backbone = overrides.get("backbone", base.backbone)
    tuned = find_backbone(backbone) if backbone != base.backbone else Entry(backbone)
    whole = base.steps * tuned.steps
    steps = round(max(whole * budget, min(FEWEST_STEPS, whole)))
    rates = {name: round(getattr(base, name) * getattr(tuned, name), 9) for name in ("learning_rate", "weight_decay")}
    return replace(base, **{"steps": steps, **rates, **overrides})


def choose_preset(breath_count: int, has_gpu: bool) -> tuple[str, float]:
    """For a user who names none: a preset, and the share of its steps that this much data deserves."""
    if breath_count < LARGE_SIZE:
        return "quick", min(1.0, breath_count / QUICK_SIZE)
    return "gold" if has_gpu else "laptop", min(1.0, breath_count / FULL_SIZE)


def load_settings(saved: Mapping[str, Any]) -> Settings:
    if unknown := saved.keys() - {setting.name for setting in fields(Settings)}:
        raise UserError(f"This version has no setting {min(unknown)!r}.")
    floats = {name: float(value) for name, value in saved.items() if isinstance(getattr(Settings, name), float)}
    return Settings(**{**saved, **floats, "features": tuple(saved["features"])})


def to_arguments(options: Mapping[str, Any]) -> list[str]:
    """Options by name, as words of a command line."""
    words = []
    for name, value in options.items():
        if isinstance(value, bool):
            words.append(to_option(name if value else f"no_{name}"))
        elif isinstance(value, list | tuple | range):
            words += [to_option(name), *map(str, value)]
        elif str(value).startswith("-"):
            words.append(f"{to_option(name)}={value}")
        elif value is not None:
            words += [to_option(name), str(value)]
    return words
