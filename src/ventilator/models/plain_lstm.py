"""The public starter's network, layer for layer. It ignores `--width` and `--layers`."""

from torch import Tensor, nn

from ventilator.models.layers import Backbone
from ventilator.settings import Settings


class PlainLstm(Backbone):
    def __init__(self, feature_count: int, settings: Settings) -> None:
        super().__init__()
        self.width = 256
        self.before = nn.Sequential(nn.Linear(feature_count, 128), nn.ReLU(), nn.Linear(128, 256), nn.ReLU())
        self.lstm = nn.LSTM(256, 256, batch_first=True, bidirectional=True)
        self.after = nn.Sequential(nn.Linear(512, self.width), nn.ReLU())

    def forward(self, features: Tensor, real: Tensor) -> Tensor:
        return self.after(self.lstm(self.before(features))[0])
