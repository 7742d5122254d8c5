"""Replaying a step as a CUDA graph. Launching its thousand small kernels takes Python longer than the card needs."""

import pickle
import random
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ventilator.models.network import Model

SETTLING_STEPS = 2  # they load kernels and make the optimisers' state
FIRST_REPLAYED = 10
WATCH_EVERY = 2000  # steps
MOST_AHEAD = 16  # steps that the host may lead the card by, so that its clock stays true

Step = Callable[[Tensor], None]  # takes the places of a batch's breaths


class Replay:
    """A graph repeats kernels, not Python. So some steps are run in full and watched, and an edited model that reads
    a value from the card, changes anything on the host or differs from step to step is no longer replayed."""

    def __init__(self, step: Step, model: Model) -> None:
        self.step = step
        self.model = model
        self.count = 0
        self.is_repetitive = True
        self.operations: list[tuple] | None = None
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, chosen: Tensor) -> None:
        self.count += 1
        with torch.cuda.device(chosen.device):
            if self.count <= SETTLING_STEPS or not self.is_repetitive:
                self.step(chosen)
            elif self.count < FIRST_REPLAYED or self.count % WATCH_EVERY == 0:
                self._watch(chosen)
            else:
                self._replay(chosen)

    def _watch(self, chosen: Tensor) -> None:
        self.graph = None  # or its memory would be needed twice
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                operations = list_operations(self.step, self.model, chosen)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waited = any("called a synchronizing" in str(warning.message) for warning in caught)
        self.is_repetitive = not waited and operations is not None and self.operations in (None, operations)
        self.operations = operations

    def _replay(self, chosen: Tensor) -> None:
        if self.graph is None:
            self.chosen = chosen.clone()
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=torch.cuda.Stream()):
                self.step(self.chosen)
        self.chosen.copy_(chosen)
        self.graph.replay()
        if self.count % MOST_AHEAD == 0:
            torch.cuda.synchronize()


def list_operations(step: Step, model: Model, chosen: Tensor) -> list[tuple] | None:
    """Take the step, and give each operation with its plain numbers; or None if the host's state has changed."""
    operations = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            numbers = (leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, int | float))
            operations.append((operation, *map(repr, numbers)))  # as text, since NaN does not equal itself
            return operation(*args, **(kwargs or {}))

    before = _read_host_state(model)
    with Recorder():
        step(chosen)
    return operations if _read_host_state(model) == before else None


def _read_host_state(model: Model) -> bytes:
    """The random generators, and the counters that the layers, the head and our modules' globals hold."""
    kinds = int | float | str | random.Random | np.random.Generator | np.random.RandomState
    parts = [*model.modules(), model.head_rule]
    homes = {type(part).__module__ for part in parts}
    modules = [module for name, module in list(sys.modules.items()) if name in homes or name.startswith("ventilator")]
    values = [value for holder in parts + modules for name, value in vars(holder).items() if not name.startswith("__")]
    own = [leaf for leaf in tree_leaves(values) if isinstance(leaf, kinds)]
    return pickle.dumps([own, random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()])
