"""The default backbone: residual bidirectional LSTM blocks between dense layers."""

from torch import Tensor, nn

from ventilator.models.layers import Backbone, Residual, TwoWayLstm, make_dense
from ventilator.settings import Settings


class BiLstm(Backbone):
    def __init__(self, feature_count: int, settings: Settings) -> None:
        super().__init__()
        self.width = width = settings.width
        self.layers = nn.Sequential(
            make_dense(feature_count, width, width),
            *(Residual(width, TwoWayLstm(width, width)) for _ in range(settings.layers)),
            nn.Linear(width, width),
            nn.SiLU(),
        )

    def forward(self, features: Tensor, real: Tensor) -> Tensor:
        return self.layers(features)
