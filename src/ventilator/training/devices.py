"""Choosing a device and a precision that really work, and making the CPU fast and repeatable."""

import os
import re
import shutil
import subprocess
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch

from ventilator.errors import UserError, describe_unknown
from ventilator.settings import Settings
from ventilator.threads import keep_freed_memory

LARGEST_DISAGREEMENT = 0.02  # of a tensor's norm; float16 stays well under it
NARROWEST_BFLOAT16 = 96  # a narrower network gains a tenth at most, and keeps its digits


def choose_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise describe_unknown("device", name, ("auto", "cpu", "cuda", "cuda:N", "mps"))
    if name == "auto":
        name = _find_best_device()
    if name != "cpu" and (fault := find_fault(torch.device(name))):
        raise UserError(f"Device {name} does not work with this torch ({fault}). {_advise(name)}")
    return name


def _find_best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    if card := _name_nvidia_card():
        raise UserError(
            f"This machine has a GPU ({card}), but torch {torch.__version__} cannot use it. {_advise('cuda')}"
        )
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _name_nvidia_card() -> str:
    """With its driver; empty if there is none, or the user has hidden it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return ""
    question = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(question, capture_output=True, text=True, check=False)
    return answer.stdout.partition("\n")[0].replace(", ", ", driver ") if answer.returncode == 0 else ""


def _advise(name: str) -> str:
    if name == "mps":
        return "Upgrade torch and macOS, or use --device cpu."
    if "KAGGLE_KERNEL_RUN_TYPE" in os.environ:
        return 'Set the notebook\'s accelerator to "GPU T4 x2", or use --device cpu.'
    return "Update the driver, install torch's build for an older CUDA (see docs/devices.md), or use --device cpu."


def list_devices(name: str) -> list[str]:
    """Plain `cuda` means every GPU."""
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())] if name == "cuda" else [name]


def choose_precision(device: torch.device, settings: Settings) -> torch.dtype:
    """For the backbone's matrix products in training."""
    if not settings.mixed_precision:
        return torch.float32
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0):
        return torch.float16  # cuDNN's LSTM lacks bfloat16, and some cards only emulate it
    if device.type == "cpu" and settings.width >= NARROWEST_BFLOAT16 and has_bfloat16():
        return torch.bfloat16
    return torch.float32


def has_bfloat16() -> bool:
    """In the CPU's own instructions. Emulated, it is slower than float32. An older torch cannot tell."""
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def autocast(device: torch.device, precision: torch.dtype) -> AbstractContextManager:
    return nullcontext() if precision == torch.float32 else torch.autocast(device.type, precision)


def prepare_cpu(threads: int) -> None:
    """Call it in each thread that computes: denormal floats make an LSTM up to five times slower."""
    torch.set_num_threads(threads)
    np.finfo(np.float32), np.finfo(np.float64)  # numpy up to 2.0 warns if it first meets these with denormals off
    torch.set_flush_denormal(True)
    keep_freed_memory()


def find_fault(device: torch.device) -> str | None:
    """Some GPUs call themselves available, and then lack kernels or compute wrong gradients."""
    try:
        found = _take_one_step(device)
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().splitlines()[0]
    for name, expected in _take_one_step(torch.device("cpu")).items():
        if not (found[name] - expected).norm() <= LARGEST_DISAGREEMENT * expected.norm():
            return f"its {name} differs from the CPU's"
    return None


def _take_one_step(device: torch.device) -> dict[str, torch.Tensor]:
    """With the operations that some builds lack. Gives the output and the gradients."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        lstm = torch.nn.LSTM(8, 8, batch_first=True, bidirectional=True).to(device)
        inputs = torch.randn(4, 16, 8).to(device)
    with autocast(device, choose_precision(device, Settings(width=8))):
        output = lstm(inputs)[0].float()
    (output.square() * inputs[..., :1].cummax(dim=1).values).sum().backward()
    gradients = {f"gradient of {name}": part.grad for name, part in lstm.named_parameters() if part.grad is not None}
    torch.optim.AdamW(lstm.parameters(), fused=True).step()
    return {name: tensor.detach().cpu() for name, tensor in {"output": output, **gradients}.items()}
