import torch

from ventilator.models.gaps import Hints, pin_down
from ventilator.training.examples import move_gaps

NAN = torch.nan


def assert_same(found, expected):
    torch.testing.assert_close(found, torch.tensor(expected, dtype=torch.float32), equal_nan=True)


def test_pinning_spreads_the_misses_over_the_gaps():
    predicted = torch.tensor([[5.0, 6, 7, 9, 9, 8], [1, 2, 3, 4, 5, 6]])
    recovered = torch.tensor([[NAN, 7, NAN, NAN, 13, NAN], [NAN] * 6])  # misses of 1 and 4
    assert_same(pin_down(predicted, recovered), [[6, 7, 9, 12, 13, 12], [1, 2, 3, 4, 5, 6]])
    assert_same(pin_down(predicted, recovered, trust=0.5)[0], [5.5, 6.5, 8, 10.5, 11, 10])


def test_moving_gaps_on_a_worked_case(monkeypatch):
    labels = torch.arange(1.0, 7).repeat(5, 1)
    pressure = labels.clone()
    pressure[0, :3] = NAN
    recovered = Hints(pressure, torch.ones(5, 3), torch.ones(5, 6, 3))
    # Breath 0 has its start revealed, 1 and 2 borrow its gap, 3 loses its end and 4 everything.
    cut, blank, reveal, place = [1, 1, 1, 0, 1], [1, 1, 1, 1, 0], [0, 1, 1, 1, 1], [0.3, 0, 0, 0.55, 0]
    monkeypatch.setattr(torch, "rand", lambda *_, device: torch.tensor([cut, blank, reveal, place])[..., None])
    moved = move_gaps(recovered, labels)
    borrowed = [NAN, NAN, NAN, 4, 5, 6]
    assert_same(moved.pressure, [[NAN, 2, NAN, 4, 5, 6], borrowed, borrowed, [1, 2, 3, 4, NAN, NAN], [NAN] * 6])
    assert_same(moved.clues[1, :, 1], [1, NAN, NAN, NAN, 1, 1])  # a bound after a hidden pressure would give it away
    assert moved.setting.any(dim=1).tolist() == [True, True, True, True, False]
