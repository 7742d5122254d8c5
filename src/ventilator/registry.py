"""The backbones and heads that `--backbone` and `--head` can name. Importing this does not import torch."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ventilator.errors import PLUGIN_HINT, UserError, describe_unknown

Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class Entry:
    path: str  # module and class, under `package`
    steps: float = 1.0  # times the preset's steps, so that every backbone takes about the same time
    learning_rate: float = 1.0  # times the preset's, like the weight decay
    weight_decay: float = 1.0
    package: str = "ventilator.models"

    @property
    def full_name(self) -> str:
        return f"{self.package}.{self.path}"

    def load(self) -> Any:
        module, _, name = self.full_name.rpartition(".")
        return getattr(importlib.import_module(module), name)


BACKBONES = {
    "bilstm": Entry("bilstm.BiLstm"),
    "plain-lstm": Entry("plain_lstm.PlainLstm", steps=0.1, learning_rate=0.3),
    "cnn": Entry("cnn.Cnn", learning_rate=0.7, weight_decay=2),
    "cnn-lstm": Entry("cnn.CnnLstm", steps=0.7, learning_rate=0.7, weight_decay=2),
    "deepmc": Entry("deepmc.DeepMc", steps=0.8, weight_decay=1.5),
    "hybrid": Entry("hybrid.Hybrid", steps=0.85, weight_decay=1.3),
}
HEADS = {
    "point": Entry("heads.Point"),
    "laplace": Entry("heads.Laplace"),
    "levels": Entry("heads.Levels"),
}


def find_backbone(name: str) -> Entry:
    if name not in BACKBONES:
        raise describe_unknown("backbone", name, BACKBONES, PLUGIN_HINT)
    return BACKBONES[name]


def find_head(name: str) -> Entry:
    if name not in HEADS:
        raise describe_unknown("head", name, HEADS, PLUGIN_HINT)
    return HEADS[name]


def backbone(name: str) -> Callable[[Class], Class]:
    """Decorates a plugin's subclass of `Backbone`."""
    return _register(BACKBONES, "backbone", name)


def head(name: str) -> Callable[[Class], Class]:
    """Decorates a plugin's subclass of `Head`."""
    return _register(HEADS, "head", name)


def _register(entries: dict[str, Entry], kind: str, name: str) -> Callable[[Class], Class]:
    if not isinstance(name, str):
        raise UserError(f'Give the {kind} a name, as in @{kind}("mine").')

    def add(definition: Class) -> Class:
        if name in entries and entries[name].package != definition.__module__:
            raise UserError(f"There already is a {kind} {name!r}. Give yours another name.")
        entries[name] = Entry(definition.__name__, package=definition.__module__)
        return definition

    return add
