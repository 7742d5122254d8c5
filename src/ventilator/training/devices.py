"""Choosing a device and a precision that really work, and making the CPU fast and repeatable."""

import re

import torch

from ventilator.errors import UserError, describe_unknown


def choose_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise describe_unknown("device", name, ("auto", "cpu", "cuda", "cuda:N", "mps"))
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if name != "cpu":
        _try_one_step(torch.device(name))
    return name


def list_devices(name: str) -> list[str]:
    """Plain `cuda` means every GPU."""
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())] if name == "cuda" else [name]


def uses_mixed_precision(device: torch.device) -> bool:
    """float16, on GPUs with tensor cores. Not bfloat16: cuDNN's LSTM lacks it, and some cards only emulate it."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)


def autocast(device: torch.device) -> torch.autocast:
    mixed = uses_mixed_precision(device)
    return torch.autocast("cuda" if mixed else "cpu", torch.float16, enabled=mixed)


def prepare_cpu(threads: int) -> None:
    """Call it in each thread that computes: denormal floats make an LSTM up to five times slower."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    # Once it has freed a block this large, glibc stops handing each step's buffers back to the system: 20% faster.
    torch.empty(31 * 2**20, dtype=torch.uint8)


def _try_one_step(device: torch.device) -> None:
    """Some GPUs call themselves available and then have no kernels in this build of torch."""
    try:
        lstm = torch.nn.LSTM(8, 8, batch_first=True).to(device)
        with autocast(device):
            output = lstm(torch.ones(2, 4, 8, device=device))[0]
        output.float().sum().backward()
        output.cpu()
    except (RuntimeError, AssertionError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UserError(f"Device {device} does not work with this torch ({reason}). Use --device cpu.") from error
