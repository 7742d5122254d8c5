"""The wavelet packet decomposition, as a matrix that PyWavelets works out once for each length."""

from functools import lru_cache

import numpy as np
import pywt
import torch
from torch import Tensor

from ventilator.errors import UserError, describe_unknown

MODE = "symmetric"  # periodic padding would wrap a breath's end into its start


def check_wavelet(wavelet: str, levels: int, window: int) -> None:
    if wavelet not in pywt.wavelist(kind="discrete"):
        raise describe_unknown("wavelet", wavelet, pywt.wavelist(kind="discrete"))
    if levels > (most := pywt.dwt_max_level(window, wavelet)):
        choices = f"from 0 to {most}" if most else "0, or a shorter wavelet such as db1"
        raise UserError(f"{levels} levels of {wavelet} do not fit {window} steps. Choose --wavelet-levels {choices}.")


def decompose(signals: Tensor, wavelet: str, levels: int) -> Tensor:
    """(batch, steps, channels) to (levels, batch, steps, channels): ever smoother versions of each signal."""
    operator = _make_operator(signals.shape[1], wavelet, levels, signals.device).to(signals.dtype)
    return torch.einsum("lts,bsc->lbtc", operator, signals)


@lru_cache(maxsize=64)
def _make_operator(steps: int, wavelet: str, levels: int, device: torch.device) -> Tensor:
    """The decomposition is linear, so its effect on the identity is its matrix."""
    operator = np.empty((levels, steps, steps))
    for level in range(1, levels + 1):
        tree = pywt.WaveletPacket(np.eye(steps), wavelet, MODE, maxlevel=level, axis=-1)
        for node in tree.get_level(level):
            if node.path != "a" * level:  # keep the low-pass node alone
                node.data = np.zeros_like(node.data)
        operator[level - 1] = tree.reconstruct(update=False)[:, :steps].T
    return torch.from_numpy(operator if device.type == "cpu" else operator.astype(np.float32)).to(device)
