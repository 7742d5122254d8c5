"""DeepMC's two encoder stacks, and each of them as a backbone of its own."""

from torch import Tensor, nn

from ventilator.models.layers import Backbone, StepConv, TwoWayLstm
from ventilator.settings import Settings

CONV_SIZE = 4
DROPOUT = 0.2


class StepBatchNorm(nn.BatchNorm1d):
    """Batch normalisation with the channels last."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, 1)).view_as(x)


def make_cnn_stack(inputs: int, width: int, depth: int = 3) -> nn.Sequential:
    """Convolutions, each followed by ReLU, with batch normalisation between them."""
    layers: list[nn.Module] = [StepConv(inputs, width, CONV_SIZE), nn.ReLU()]
    for _ in range(depth - 1):
        layers += [StepBatchNorm(width), StepConv(width, width, CONV_SIZE), nn.ReLU()]
    return nn.Sequential(*layers)


def make_cnn_lstm_stack(inputs: int, channels: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        make_cnn_stack(inputs, channels, depth=2),
        StepBatchNorm(channels),
        TwoWayLstm(channels, width),
        nn.Dropout(DROPOUT),
        TwoWayLstm(width, width),
    )


def widen(width: int) -> int:
    """Without residual paths, a stack on its own needs half as many channels again."""
    return width * 3 // 2


class Cnn(Backbone):
    def __init__(self, feature_count: int, settings: Settings) -> None:
        super().__init__()
        self.width = width = widen(settings.width)
        self.layers = nn.Sequential(make_cnn_stack(feature_count, width), nn.Linear(width, width), nn.SiLU())

    def forward(self, features: Tensor, real: Tensor) -> Tensor:
        return self.layers(features)


class CnnLstm(Backbone):
    def __init__(self, feature_count: int, settings: Settings) -> None:
        super().__init__()
        self.width = width = widen(settings.width)
        stack = make_cnn_lstm_stack(feature_count, width, width)
        self.layers = nn.Sequential(stack, nn.Linear(width, width), nn.SiLU())

    def forward(self, features: Tensor, real: Tensor) -> Tensor:
        return self.layers(features)
