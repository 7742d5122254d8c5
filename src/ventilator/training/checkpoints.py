"""Weights and resume state in safetensors files: tensors and JSON only, never a pickle."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ventilator.errors import UserError
from ventilator.files import digest_parts, write_bytes


def save_tensors(path: Path, tensors: dict[str, Tensor], notes: Any = None) -> None:
    # A GPU LSTM's weights are views of one buffer, which safetensors refuses; copies are not.
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(copies, {"notes": json.dumps(notes)}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
            return tensors, json.loads(file.metadata()["notes"])
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}). Train its fold again with --force.") from error


class Checkpoints:
    """Everything that the next step depends on. Two files take turns, so that a damaged one costs one interval."""

    def __init__(self, stem: Path, origin: str, network: nn.Module, optimizers: list[torch.optim.Optimizer]) -> None:
        self.paths = _list_checkpoints(stem)
        self.origin = origin
        self.network = network
        self.optimizers = optimizers
        self.device = next(network.parameters()).device

    def save(self, notes: dict[str, Any]) -> None:
        tensors = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        for number, optimizer in enumerate(self.optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer{number}/{index}/{name}": tensor for name, tensor in state.items()}
        tensors["random/cpu"] = torch.get_rng_state()
        if self.device.type == "cuda":
            tensors["random/cuda"] = torch.cuda.get_rng_state(self.device)
        save_tensors(self.paths[0], tensors, notes | {"seal": self._seal(tensors)})
        self.paths.reverse()

    def restore(self) -> dict[str, Any] | None:
        """Load the latest readable state and return its notes, which include its `step`."""
        readable = []
        for path in self.paths:
            with suppress(FileNotFoundError, UserError):
                tensors, notes = load_tensors(path)
                if notes.get("seal") in (None, self._seal(tensors)):  # format 1 has none
                    readable.append((tensors, notes, path))
        if not readable:
            return None
        tensors, notes, latest = max(readable, key=lambda found: found[1]["step"])
        self.paths.sort(key=lambda path: path == latest)

        def select(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

        self.network.load_state_dict(select("network/"))
        for number, optimizer in enumerate(self.optimizers):
            state: dict[int, dict[str, Tensor]] = {}
            for key, tensor in select(f"optimizer{number}/").items():
                index, name = key.split("/")
                state.setdefault(int(index), {})[name] = tensor
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        torch.set_rng_state(tensors["random/cpu"])
        if self.device.type == "cuda" and "random/cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random/cuda"], self.device)
        return dict(notes)

    def _seal(self, tensors: dict[str, Tensor]) -> str:
        """Tells a damaged state, or that of other code or settings, from this training's own."""
        return digest_parts(self.origin, *(tensors[name].cpu().numpy().tobytes() for name in sorted(tensors)))


def delete_checkpoints(stem: Path) -> None:
    for path in _list_checkpoints(stem):
        path.unlink(missing_ok=True)


def _list_checkpoints(stem: Path) -> list[Path]:
    return [stem.with_name(f"{stem.name}-resume-{slot}.safetensors") for slot in "ab"]
