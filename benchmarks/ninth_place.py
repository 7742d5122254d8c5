"""ryomak's 9th-place network, rebuilt from its description, with its schedule shrunk to a budget of CPU seconds."""

import time

import numpy as np
import torch
from torch import Tensor, nn

from ventilator.data.breaths import Breaths
from ventilator.data.features import cut_window
from ventilator.models.layers import TwoWayLstm
from ventilator.training.loop import draw_batches

STEPS, BATCH = 80, 32


class NinthPlace(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.resistance, self.compliance = nn.Embedding(3, 4), nn.Embedding(3, 4)
        self.layers = nn.Sequential(
            *(nn.Linear(11, 128), nn.LayerNorm(128), nn.ReLU()),
            *(TwoWayLstm(128, 256), TwoWayLstm(256, 256), TwoWayLstm(256, 256)),
            *(nn.Linear(256, 256), nn.LayerNorm(256), nn.ReLU(), nn.Linear(256, 2)),
        )

    def forward(self, signals: Tensor, lung: Tensor) -> tuple[Tensor, Tensor]:
        embedded = torch.cat([self.resistance(lung[:, 0]), self.compliance(lung[:, 1])], dim=-1)
        location, log_scale = self.layers(torch.cat([signals, embedded[:, None].expand(-1, STEPS, -1)], -1)).unbind(-1)
        return location, log_scale


def train_ninth_place(breaths: Breaths, held_out: np.ndarray, rate: float, seconds: float) -> float:
    """Returns the validation MAE."""
    every = np.arange(len(breaths))
    window, (rows, scored) = cut_window(breaths, every, STEPS), breaths.locate_scored(every, STEPS)
    signals = torch.from_numpy(np.log1p(np.stack([window.time, window.u_in, window.u_out], axis=-1)))
    lung = torch.from_numpy(np.column_stack([np.unique(v, return_inverse=True)[1] for v in (breaths.R, breaths.C)]))
    pressure, mask = torch.from_numpy(breaths.pressure[rows]).float(), torch.from_numpy(scored)
    spread, mean = torch.std_mean(pressure[~held_out][mask[~held_out]])
    torch.manual_seed(0)
    network = NinthPlace()
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    began = time.process_time()
    for chosen in draw_batches(torch.from_numpy(every[~held_out]), BATCH, seed=0, first_step=0):
        if (spent := (time.process_time() - began) / seconds) >= 1:
            break
        optimizer.param_groups[0]["lr"] = rate * 0.1 ** ((spent > 400 / 550) + (spent > 500 / 550))
        location, log_scale = network(signals[chosen], lung[chosen])
        laplace = (location - (pressure[chosen] - mean) / spread).abs() / log_scale.exp() + log_scale
        optimizer.zero_grad()
        laplace[mask[chosen]].mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
    with torch.no_grad():
        predicted = network(signals[held_out], lung[held_out])[0] * spread + mean
    return float((predicted - pressure[held_out])[mask[held_out]].abs().mean())
