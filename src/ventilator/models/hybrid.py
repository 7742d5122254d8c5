"""Residual BiLSTM, convolution and transformer blocks: the family that the winners blended with their LSTM."""

from torch import Tensor, nn

from ventilator.models.layers import Backbone, Residual, StepConv, TwoWayLstm, make_dense
from ventilator.settings import Settings

HEADS = 2


class SelfAttention(nn.Module):
    """Needs no positions of its own: it follows an LSTM, and time is a feature."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.output = nn.Linear(width, width)

    def weigh(self, x: Tensor, real: Tensor) -> Tensor:
        """(batch, heads, reading step, read step)."""
        query, key = _split_heads(self.query(x)), _split_heads(self.key(x))
        scores = query @ key.mT / query.shape[-1] ** 0.5
        return scores.masked_fill(~real[:, None, None], -float("inf")).softmax(dim=-1)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        return self.output((self.weigh(x, real) @ _split_heads(self.value(x))).transpose(1, 2).flatten(2))


def _split_heads(x: Tensor) -> Tensor:
    return x.unflatten(-1, (HEADS, -1)).transpose(1, 2)


class Hybrid(Backbone):
    def __init__(self, feature_count: int, settings: Settings) -> None:
        super().__init__()
        self.width = width = settings.width
        self.before = nn.Sequential(
            make_dense(feature_count, width, width),
            Residual(width, nn.Sequential(StepConv(width, width, 3), nn.SiLU())),
            *(Residual(width, TwoWayLstm(width, width)) for _ in range(settings.layers - 1)),
        )
        self.attention = Residual(width, SelfAttention(width))
        self.after = nn.Sequential(
            Residual(width, make_dense(width, width, width)),
            Residual(width, TwoWayLstm(width, width)),
            nn.Linear(width, width),
            nn.SiLU(),
        )

    def forward(self, features: Tensor, real: Tensor) -> Tensor:
        return self.after(self.attention(self.before(features), real))
