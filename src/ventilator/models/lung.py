"""The learned lung: a distribution for the next pressure, given only what came before it."""

import numpy as np
import torch
from torch import Tensor, nn

from ventilator.data import law
from ventilator.data.breaths import USUAL_DT
from ventilator.data.features import Window, lung, pace
from ventilator.models.gaps import PRESSURE_SPREAD, TYPICAL_PRESSURE
from ventilator.models.heads import Head
from ventilator.models.layers import initialise_as_keras
from ventilator.models.mixture import MIXTURE_COLUMNS, Mixture
from ventilator.models.network import Model, Output

WIDTH = 64
HISTORY = 3  # earlier steps that it is shown; its state remembers the rest
CONTEXT_COLUMNS = 20
PAST_COLUMNS = 15
REACH = 2.0  # cmH2O
RESTING = 6.0  # cmH2O; stands for the pressure before a breath

State = tuple[Tensor, Tensor]


class NextPressure(Head):
    columns = MIXTURE_COLUMNS

    def compute_loss(self, centre: Tensor, outputs: Tensor, pressure: Tensor) -> Tensor:
        return -Mixture.around(centre, outputs, REACH).compute_log_probability(pressure)

    def predict(self, centre: Tensor, outputs: Tensor) -> Tensor:
        return Mixture.around(centre, outputs, REACH).compute_mean()


class Lung(Model):
    """It never sees a step's own `u_in`, which is the controller's answer to the pressure and not its cause."""

    def __init__(self) -> None:
        super().__init__()
        self.head_rule = NextPressure()
        self.embed = nn.Sequential(nn.Linear(CONTEXT_COLUMNS + PAST_COLUMNS, WIDTH), nn.SiLU())
        self.lstm = initialise_as_keras(nn.LSTM(WIDTH, WIDTH, batch_first=True))
        self.read = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, MIXTURE_COLUMNS))

    def forward(self, features: Tensor, real: Tensor) -> Output:
        """All steps at once, for known pressures. `features` are those of `describe_breaths`."""
        context, u_in, pressure = split_features(features)
        before = list_pressures_before(pressure)
        embedded = self.embed(torch.cat([context, describe_past(before, list_before(u_in))], dim=-1))
        raw = self.read(torch.cat([embedded, self.lstm(embedded)[0]], dim=-1)).float()
        return Output(before[..., 0], raw, raw[..., :0])

    @torch.no_grad()
    def advance(self, context: Tensor, pressures: Tensor, u_in: Tensor, state: State) -> tuple[Mixture, State]:
        """One step, from the HISTORY latest pressures and `u_in`, newest first."""
        embedded = self.embed(torch.cat([context, describe_past(pressures, u_in)], dim=-1))
        hidden, cell = _step_lstm(self.lstm, embedded, state)
        raw = self.read(torch.cat([embedded, hidden], dim=-1))
        return Mixture.around(pressures[..., 0], raw, REACH), (hidden, cell)


def _step_lstm(lstm: nn.LSTM, inputs: Tensor, state: State) -> State:
    """`torch.lstm_cell` with each tanh(x) as 2 sigmoid(2x) - 1, which a CPU works out three times as fast."""
    from_inputs, from_hidden, bias, other_bias = lstm.all_weights[0]
    gates = torch.addmm(bias + other_bias, inputs, from_inputs.T).addmm_(state[0], from_hidden.T)
    gates[:, 2 * WIDTH : 3 * WIDTH] *= 2
    admit, keep, new, show = gates.sigmoid_().chunk(4, dim=1)
    cell = (keep * state[1]).sub_(admit).addcmul_(admit, new, value=2)
    return (2 * cell).sigmoid_().mul_(2).sub_(1).mul_(show), cell


def make_state(count: int) -> State:
    return torch.zeros(count, WIDTH), torch.zeros(count, WIDTH)


def describe_breaths(w: Window, pressure: np.ndarray, start: np.ndarray, target: np.ndarray) -> Tensor:
    """(breaths, steps, CONTEXT_COLUMNS + 2): the context, then `u_in` and the pressure.

    `start`, the controller's first integral, remembers the pressure before the breath; it is NaN if not recovered.
    Like `target` it is (breaths,).
    """
    start = start[:, None]
    interval, sine, cosine, jitter, skew = pace(w)
    is_first = w.time == w.time[:, :1]
    first_target = law.compute_rising_target(target[:, None], np.nan_to_num(w.phase, nan=USUAL_DT / 2))
    at_the_start = {
        "has a phase": ~np.isnan(w.phase),
        "phase": np.nan_to_num(np.log(w.phase.clip(1e-3) / 0.01)),
        "has an integral": ~np.isnan(start),
        "has no integral yet": np.abs(start) < 1e-3,
        "integral": np.nan_to_num(start).clip(-3, 3),
        "the target's part in it": np.where(np.isnan(start), 0, (first_target - law.REST_TARGET) / 16),
    }
    throughout = {
        "time": 2 * w.time - 1,
        "is the first step": is_first,
        "this interval": 300 * (w.dt - USUAL_DT).clip(-0.02, 0.02),
        "usual interval": 1000 * (interval - USUAL_DT).clip(-0.005, 0.005),
        "its sine": sine,
        "its cosine": cosine,
        "jitter": jitter + 8.5,
        "skew": skew + 8.5,
    }
    columns = [*lung(w), *throughout.values(), *(np.where(is_first, column, 0) for column in at_the_start.values())]
    columns += [w.u_in, np.nan_to_num(pressure, nan=RESTING)]
    return torch.from_numpy(np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.float32))


def split_features(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return features[..., :-2], features[..., -2], features[..., -1]


def list_before(values: Tensor) -> Tensor:
    """(breaths, steps) to (breaths, steps, HISTORY), newest first; 0 before the breath."""
    return nn.functional.pad(values, (HISTORY, -1)).unfold(1, HISTORY, 1).flip(-1)


def list_pressures_before(pressure: Tensor) -> Tensor:
    """Once the first pressure is known, it stands for those before it."""
    first = pressure[:, :1]
    before = list_before(pressure - first) + first[..., None]
    before[:, 0] = RESTING
    return before


def describe_past(pressures: Tensor, u_in: Tensor) -> Tensor:
    changes = pressures[..., :-1] - pressures[..., 1:]
    latest = u_in[..., :2]
    height = (pressures[..., :1] - TYPICAL_PRESSURE) / PRESSURE_SPREAD
    valve = [u_in / 25, u_in.log1p() / 2 - 0.7, (latest + 0.02).log() / 3, latest.sqrt() / 3 - 1]
    return torch.cat([height, changes / 3, (4 * changes).asinh() / 2, *valve], dim=-1)
