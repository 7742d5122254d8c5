"""The backbone interface, and the layers that backbones share."""

import torch
from torch import Tensor, nn


class Backbone(nn.Module):
    """Built from `(feature_count, settings)`. Maps scaled features, (batch, steps, feature_count), and a mask of
    the steps that are real, (batch, steps), to (batch, steps, width), for any number of steps."""

    width: int


def initialise_as_keras(lstm: nn.LSTM) -> nn.LSTM:
    for name, parameter in lstm.named_parameters():
        if name.startswith("weight_ih"):
            nn.init.xavier_uniform_(parameter)
        elif name.startswith("weight_hh"):
            nn.init.orthogonal_(parameter)
        else:
            nn.init.zeros_(parameter)
        if name.startswith("bias_ih"):
            nn.init.ones_(parameter[lstm.hidden_size : 2 * lstm.hidden_size])  # the forget gate starts open
    return lstm


class TwoWayLstm(nn.Module):
    """One bidirectional layer with `width` outputs in all.

    Layers are stacked by hand, because the dropout built into torch's LSTM is not reproducible on GPUs.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.lstm = initialise_as_keras(nn.LSTM(inputs, width // 2, batch_first=True, bidirectional=True))

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x)[0]


class StepConv(nn.Module):
    """A convolution over (batch, steps, channels) that keeps the length; width 4 pads one step before, two after.

    One matrix product over shifted copies: on a CPU, several times faster than `nn.Conv1d` at these sizes.
    """

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.linear = nn.Linear(size * inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        padded = nn.functional.pad(x, (0, 0, (self.size - 1) // 2, self.size // 2))
        return self.linear(torch.cat([padded[:, shift : shift + x.shape[1]] for shift in range(self.size)], dim=-1))


class Residual(nn.Module):
    """Adds a layer's output to its input, normalising what goes in."""

    def __init__(self, width: int, layer: nn.Module) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.layer = layer

    def forward(self, x: Tensor, *context: Tensor) -> Tensor:
        return x + self.layer(self.norm(x), *context)


def make_dense(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


def make_zeroed(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
