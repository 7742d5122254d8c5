"""Replaying a step as a CUDA graph. Launching its thousand small kernels takes Python longer than the card needs."""

import pickle
import random
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

SETTLING_STEPS = 2  # they load kernels and make the optimisers' state
FIRST_REPLAYED = 6
WATCH_EVERY = 500  # steps
MOST_AHEAD = 16  # steps that the host may lead the card by, so that its clock stays true

Step = Callable[[Tensor], None]  # takes the places of a batch's breaths


class Replay:
    """A graph repeats kernels, not Python. So some steps are run in full and watched, and an edited model that reads
    a value from the card, draws on the host or differs from one of them to the next is no longer replayed."""

    def __init__(self, step: Step) -> None:
        self.step = step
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
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                operations = list_operations(self.step, chosen)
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


def list_operations(step: Step, chosen: Tensor) -> list[tuple] | None:
    """Take the step, and give each operation with its plain numbers; or None if it drew random numbers on the host."""
    operations = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            numbers = (leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, int | float))
            operations.append((operation, *map(repr, numbers)))  # as text, since NaN does not equal itself
            return operation(*args, **(kwargs or {}))

    before = _read_host_generators()
    with Recorder():
        step(chosen)
    return operations if _read_host_generators() == before else None


def _read_host_generators() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()])
