"""DeepMC (Kumar et al., KDD 2021), fitted to one prediction per step. See docs/backbones.md."""

import torch
from torch import Tensor, nn

from ventilator.models.cnn import make_cnn_lstm_stack, make_cnn_stack
from ventilator.models.layers import Backbone, TwoWayLstm
from ventilator.models.wavelets import decompose
from ventilator.settings import Settings

MAX_LAG = 31  # longer lags share the last gate
SCORE_WIDTH = 8  # additive attention holds batch x steps x steps x this many floats
DENSE_WIDTH = 50


class PositionAttention(nn.Module):
    """Each step reads the long scale's steps. Scores are additive, and a learned vector per signed lag gates keys."""

    def __init__(self, query_width: int, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(query_width, SCORE_WIDTH)
        self.key = nn.Linear(width, SCORE_WIDTH, bias=False)
        self.gates = nn.Parameter(torch.ones(SCORE_WIDTH, 2 * MAX_LAG + 1))
        self.score = nn.Parameter(torch.randn(SCORE_WIDTH, 1, 1) / SCORE_WIDTH**0.5)

    def weigh(self, queries: Tensor, values: Tensor, real: Tensor) -> Tensor:
        """(batch, reading step, read step)."""
        step = torch.arange(values.shape[1], device=values.device)
        gates = self.gates[:, (step - step[:, None]).clamp(-MAX_LAG, MAX_LAG) + MAX_LAG]
        # Steps go last, (batch, SCORE_WIDTH, steps, steps), so that the inner loops are long enough to vectorise.
        query, key = self.query(queries).mT.contiguous(), self.key(values).mT.contiguous()
        scores = (torch.addcmul(query[..., None], gates, key[:, :, None]).tanh() * self.score).sum(dim=1)
        return scores.masked_fill(~real[:, None], -torch.inf).softmax(dim=-1)

    def forward(self, queries: Tensor, values: Tensor, real: Tensor) -> Tensor:
        return self.weigh(queries, values, real) @ values


class ScaleAttention(nn.Module):
    """Guided by the long scale, each step shares its attention among the CNN stacks."""

    def __init__(self, guide_width: int, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(guide_width, SCORE_WIDTH)
        self.key = nn.Linear(width, SCORE_WIDTH, bias=False)
        self.score = nn.Linear(SCORE_WIDTH, 1, bias=False)

    def weigh(self, guide: Tensor, scales: Tensor) -> Tensor:
        """(scales, batch, steps, 1)."""
        return self.score((self.query(guide) + self.key(scales)).tanh()).softmax(dim=0)

    def forward(self, guide: Tensor, scales: Tensor) -> Tensor:
        return (self.weigh(guide, scales) * scales).sum(dim=0)


class DeepMc(Backbone):
    def __init__(self, feature_count: int, settings: Settings) -> None:
        super().__init__()
        self.width = DENSE_WIDTH
        self.wavelet, self.levels = settings.wavelet, settings.wavelet_levels
        width, narrow = settings.width, 2 * max(2, settings.width // 8)
        self.embed = nn.Linear(feature_count, width)
        # A linear mix of the features commutes with the decomposition, and leaves fewer signals to decompose.
        self.mix = nn.Linear(feature_count, narrow, bias=False)
        self.short_stacks = nn.ModuleList(make_cnn_stack(narrow, narrow) for _ in range(max(self.levels, 1)))
        self.long_stack = make_cnn_lstm_stack(narrow, narrow, 2 * narrow)
        self.position_attention = PositionAttention(width, 2 * narrow) if settings.attention else None
        self.scale_attention = ScaleAttention(2 * narrow, narrow) if settings.attention and self.levels > 1 else None
        self.merge = nn.Linear(5 * narrow, width, bias=False)
        self.decoder = TwoWayLstm(width, width)
        self.dense = nn.Sequential(nn.Linear(width, DENSE_WIDTH), nn.SiLU())

    def forward(self, features: Tensor, real: Tensor) -> Tensor:
        embedded, signals = self.embed(features), self.mix(features)
        # Finest first. A feature that is constant in time, such as R, passes unchanged into every scale.
        scales = [signals, *decompose(signals, self.wavelet, self.levels)]
        short = torch.stack([stack(scale) for stack, scale in zip(self.short_stacks, scales, strict=False)])
        long = self.long_stack(scales[-1])
        context = self.position_attention(embedded, long, real) if self.position_attention else long
        detail = self.scale_attention(context, short) if self.scale_attention else short.mean(dim=0)
        merged = embedded + self.merge(torch.cat([long, context, detail], dim=-1))
        return self.dense(merged + self.decoder(merged))
