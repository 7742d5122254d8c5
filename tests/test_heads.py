import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ventilator.data.grid import GRID_STEP
from ventilator.models.mixture import MIXTURE_COLUMNS, Mixture
from ventilator.registry import HEADS


@given(st.integers(0, 1000))
def test_the_levels_probabilities_sum_to_one_and_the_median_halves_them(seed):
    torch.manual_seed(seed)
    mixture = Mixture.around(torch.tensor(20.0), torch.randn(MIXTURE_COLUMNS).clamp(-2, 2), reach=1)
    levels = torch.arange(950) * GRID_STEP
    probabilities = mixture.compute_log_probability(levels).exp()
    assert probabilities.sum().item() == pytest.approx(1, abs=1e-4)
    assert abs(mixture.find_median() - levels[(probabilities.cumsum(0) < 0.5).sum()]) < 0.6 * GRID_STEP


@pytest.mark.parametrize("name", HEADS)
def test_each_head_learns_the_median(name):
    head = HEADS[name].load()()
    pressure = torch.from_numpy(10 + np.random.default_rng(0).exponential(2, (1, 500))).float()
    raw = torch.cat([torch.full((1,), 12.0), torch.linspace(-1, 1, head.columns)]).requires_grad_()
    optimizer = torch.optim.Adam([raw], 0.03)
    for _ in range(500):
        optimizer.zero_grad()
        head.compute_loss(raw[0].expand(1, 500), raw[1:].expand(1, 500, -1), pressure).mean().backward()
        optimizer.step()
    assert head.predict(raw[0], raw[1:]).item() == pytest.approx(pressure.median().item(), abs=0.15)
