"""Muon (Keller Jordan et al., 2024) for the weight matrices, AdamW for the rest, and the schedule."""

from collections import defaultdict
from functools import partial

import torch
from torch import Tensor, nn

from ventilator.settings import Settings
from ventilator.training.devices import autocast

MOMENTUM = 0.9
# Odd quintics, each the closest to 1 over what the one before leaves (after Amsel et al., 2025). Together they take
# 0.01 to 1 into 0.68 to 1.33, and train as well as the usual five equal ones.
NEWTON_SCHULZ = ((5.892, -14.564, 9.939), (3.894, -4.206, 1.254), (3.136, -2.984, 0.851))
SMALLEST_MATRIX = 9  # anything thinner gains nothing from orthogonal updates, and nor does a head


class Muon(torch.optim.Optimizer):
    """Unlike `torch.optim.Muon` it needs no bfloat16, and works on all matrices of a shape at once."""

    # GradScaler then hands over `grad_scale` and `found_inf` as tensors, and the GPU need not wait for the host.
    _step_supports_amp_scaling = True

    def __init__(
        self, matrices: list[nn.Parameter], weight_decay: float, precision: torch.dtype = torch.float32
    ) -> None:
        self.precision = precision
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = group["params"]
            rate = group["lr"]
            gradients = torch.stack([torch.zeros_like(each) if each.grad is None else each.grad for each in matrices])
            state = self.state[matrices[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            momentum, decay = state["momentum"], 1 - rate * group["weight_decay"]
            if (scale := getattr(self, "grad_scale", None)) is not None:
                skipped = self.found_inf > 0  # type: ignore[attr-defined]
                gradients = torch.where(skipped, momentum, gradients / scale)  # which leaves the momentum as it is
                decay = torch.where(skipped, 1, decay)
            ahead = gradients.lerp_(momentum.lerp_(gradients, 1 - MOMENTUM), MOMENTUM)
            updates = orthogonalise(ahead, self.precision)
            if scale is not None:
                updates = updates.masked_fill(skipped, 0)
            size = 0.2 * max(updates.shape[1:]) ** 0.5  # as large as AdamW's updates, so that one rate serves both
            torch._foreach_mul_(matrices, decay)
            torch._foreach_sub_(matrices, (updates * (rate * size)).unbind())


def orthogonalise(matrices: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
    """Push all singular values of each matrix close to 1."""
    if matrices.shape[1] < matrices.shape[2]:
        return orthogonalise(matrices.mT, precision).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    with autocast(x.device, precision):
        for number, (linear, cubic, quintic) in enumerate(NEWTON_SCHULZ):
            gram = x.mT @ x
            if number == 0:  # a closer bound on the largest singular value, at no cost
                bound = gram.norm(dim=(1, 2), keepdim=True, dtype=matrices.dtype) + 1e-12
                gram = gram / bound
                x = x / bound.sqrt()
            x = torch.baddbmm(x, x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), beta=linear)
    return x.to(matrices.dtype)


def make_optimizers(network: nn.Module, settings: Settings, precision: torch.dtype) -> list[torch.optim.Optimizer]:
    matrices: list[nn.Parameter] = []
    rest: list[nn.Parameter] = []
    for name, parameter in network.named_parameters():
        is_matrix = "weight" in name and parameter.ndim == 2 and min(parameter.shape) >= SMALLEST_MATRIX
        if is_matrix and not name.startswith("head."):
            matrices.append(parameter)
        else:
            rest.append(parameter)
    groups = [{"params": rest, "weight_decay": 0.0}]
    adamw = partial(torch.optim.AdamW, fused=True, capturable=next(network.parameters()).is_cuda)
    if settings.optimizer == "adamw":
        return [adamw([*groups, {"params": matrices, "weight_decay": settings.weight_decay}])]
    for_the_rest = adamw(groups, betas=(0.9, 0.99))
    return [for_the_rest, Muon(matrices, settings.weight_decay, precision)] if matrices else [for_the_rest]


def set_learning_rate(optimizers: list[torch.optim.Optimizer], rate: float) -> None:
    """On CUDA it is a tensor, changed in place, where a replayed step finds it."""
    for group in (group for optimizer in optimizers for group in optimizer.param_groups):
        if torch.is_tensor(group["lr"]):
            group["lr"].fill_(rate)
        elif group["params"] and group["params"][0].is_cuda:
            group["lr"] = torch.tensor(rate, device=group["params"][0].device)
        else:
            group["lr"] = rate


def compute_learning_rate(step: int, steps: int, settings: Settings) -> float:
    """Up in a straight line, then down in one to zero."""
    return settings.learning_rate * min((step + 1) / max(settings.warmup * steps, 1), 1 - step / steps)
