"""What the networks see. A feature is one function of a padded window, and never of the pressure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ventilator.data.breaths import USUAL_DT, Breaths
from ventilator.data.phase import compute_tail, find_phase
from ventilator.errors import PLUGIN_HINT, UserError, describe_unknown

CHUNK = 1000  # breaths, or 7 MB of features
PACE_STEPS = 24  # every real breath has this many
DRIVE_SECONDS = 0.5  # as long as the rig's controller remembers


@dataclass(frozen=True)
class Window:
    """Breaths cut or padded to one length, (breaths, steps) in float32. Padding looks like breathing out."""

    R: np.ndarray  # (breaths, 1), like C and phase
    C: np.ndarray
    phase: np.ndarray  # s; NaN if unknown
    time: np.ndarray
    dt: np.ndarray
    u_in: np.ndarray
    u_out: np.ndarray
    real: np.ndarray

    @cached_property
    def volume(self) -> np.ndarray:
        return np.cumsum(self.u_in * self.dt, axis=1)

    @cached_property
    def change(self) -> np.ndarray:
        return difference(self.u_in)

    @cached_property
    def bend(self) -> np.ndarray:
        return difference(self.change)

    @cached_property
    def drive(self) -> np.ndarray:
        """What `smooth` would have to be fed to give `u_in`."""
        return np.asarray(shift(self.u_in, 1) + self.change / weigh_newest(self.dt, DRIVE_SECONDS))


def cut_window(breaths: Breaths, chosen: np.ndarray, steps: int) -> Window:
    rows, real = breaths.locate(chosen, steps)
    time = breaths.time_step[rows] + np.cumsum(~real, axis=1) * USUAL_DT
    dt = np.diff(time, axis=1, prepend=2 * time[:, :1] - time[:, 1:2]).clip(1e-4)
    columns = {
        "R": breaths.R[chosen, None],
        "C": breaths.C[chosen, None],
        "phase": find_phase(breaths, chosen)[:, None],
        "time": time,
        "dt": dt,
        "u_in": np.where(real, breaths.u_in[rows].clip(0), 0),
        "u_out": np.where(real, breaths.u_out[rows], 1),
        "real": real,
    }
    return Window(**{name: column.astype(np.float32) for name, column in columns.items()})


def shift(values: np.ndarray, steps: int) -> np.ndarray:
    """The value that many steps ago (ahead, if negative); 0 outside the window."""
    shifted = np.roll(values, steps, axis=1)
    shifted[:, slice(steps) if steps >= 0 else slice(steps, None)] = 0
    return shifted


def difference(values: np.ndarray) -> np.ndarray:
    return np.asarray(values - shift(values, 1))


def log1p(values: np.ndarray) -> np.ndarray:
    """Like `arcsinh` below, through `np.log`: on most CPUs numpy's own are several times slower."""
    return np.log(1 + values)


def arcsinh(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log(np.abs(values) + np.sqrt(values * values + 1)), values)


def weigh_newest(dt: np.ndarray, seconds: float) -> np.ndarray:
    return dt / (dt + seconds)


def smooth(values: np.ndarray, dt: np.ndarray, seconds: float) -> np.ndarray:
    """A running mean that forgets in about that time."""
    share, smoothed = weigh_newest(dt, seconds).T, values.T.copy()
    smoothed[0] *= share[0]
    for step in range(1, len(smoothed)):
        smoothed[step] = smoothed[step - 1] + share[step] * (smoothed[step] - smoothed[step - 1])
    return smoothed.T


# A feature returns its columns, each (breaths, steps) or (breaths, 1).
Feature = Callable[[Window], list[np.ndarray]]
FEATURES: dict[str, Feature] = {}


def feature(function: Feature) -> Feature:
    name = function.__name__
    if name in FEATURES and FEATURES[name].__module__ != function.__module__:
        raise UserError(f"There already is a feature {name!r}. Give yours another name.")
    FEATURES[name] = function
    return function


@feature
def starter(w: Window) -> list[np.ndarray]:
    """The public starter's five inputs."""
    return [w.R, w.C, w.u_in, np.cumsum(w.u_in, axis=1), w.u_out]


@feature
def lung(w: Window) -> list[np.ndarray]:
    return [np.equal(w.R, r) for r in (5, 20, 50)] + [np.equal(w.C, c) for c in (10, 20, 50)]


@feature
def clock(w: Window) -> list[np.ndarray]:
    return [w.time, w.time == w.time[:, :1], w.real]


@feature
def phase(w: Window) -> list[np.ndarray]:
    return [np.nan_to_num(w.phase), np.isnan(w.phase)]


@feature
def pace(w: Window) -> list[np.ndarray]:
    """The sampling interval and its jitter. They differ between recording sessions, and so does the valve."""
    ordered = np.sort(w.dt[:, 1 : 1 + PACE_STEPS], axis=1)
    least, low, median, high = (ordered[:, [PACE_STEPS * quarter // 4]] for quarter in range(4))
    turn = median / 2e-4  # sessions lie about 0.2 ms apart
    return [median, np.sin(turn), np.cos(turn), np.log(high - low + 1e-5), np.log(median - least + 1e-5)]


@feature
def valve(w: Window) -> list[np.ndarray]:
    """The flow is far from linear in `u_in`, most of all near zero."""
    return [np.sqrt(w.u_in), log1p(w.u_in), np.log(w.u_in + 0.02), w.u_in == 0, log1p(w.u_in) * w.R]


@feature
def volume(w: Window) -> list[np.ndarray]:
    """Time integrals of `u_in`, and of it through a valve that saturates. Over C they are pressures."""
    saturated = [np.cumsum(np.tanh(w.u_in / limit) * w.dt, axis=1) / w.C for limit in (5, 25)]
    return [w.volume, log1p(w.volume), w.volume / w.C, *saturated]


@feature
def lags(w: Window) -> list[np.ndarray]:
    earlier = [shift(w.u_in, steps) for steps in (1, 2)]
    recent = [smooth(w.u_in, w.dt, seconds) for seconds in (0.05, 0.2)]
    return earlier + [log1p(values) for values in (*earlier, *recent, shift(w.u_in, -1))]


@feature
def differences(w: Window) -> list[np.ndarray]:
    """`u_in` answers the pressure, so its smallest wiggles matter: arcsinh shows them beside the large ones."""
    fine = [w.change / 0.1, shift(w.change, -1) / 0.1, w.bend / 0.1, w.drive / 3, difference(w.drive) / 0.3]
    return [w.change, w.bend, *map(arcsinh, fine)]


@feature
def roughness(w: Window) -> list[np.ndarray]:
    """How hard `u_in` wiggles tells the controller's gain."""
    typical = np.median(np.abs(w.bend[:, 2 : 2 + PACE_STEPS]), axis=1, keepdims=True)
    return [np.log(typical + 0.01), *(arcsinh(smooth(np.abs(x), w.dt, 0.1)) for x in (w.change, w.bend))]


def find_feature(name: str) -> Feature:
    if name not in FEATURES:
        raise describe_unknown("feature", name, FEATURES, PLUGIN_HINT)
    return FEATURES[name]


def edit_features(names: Sequence[str], add: Sequence[str], drop: Sequence[str]) -> tuple[str, ...]:
    for name in drop:
        find_feature(name)  # refuses a misspelt one
    return tuple(name for name in dict.fromkeys([*names, *add]) if name not in drop)


def name_features(names: Sequence[str]) -> list[str]:
    """Where each is defined."""
    return [f"{function.__module__}.{function.__name__}" for function in map(find_feature, names)]


def compute_features(breaths: Breaths, chosen: np.ndarray, steps: int, names: Sequence[str]) -> np.ndarray:
    """(chosen, steps, columns), unscaled. For many breaths, call it CHUNK at a time."""
    window = cut_window(breaths, chosen, steps)
    columns = [column for name in names for column in _compute_columns(name, window)]
    stacked = np.empty((len(columns), len(chosen), steps), np.float32)
    for plane, column in zip(stacked, columns, strict=True):
        plane[:] = column
    return np.ascontiguousarray(stacked.transpose(1, 2, 0))


def _compute_columns(name: str, window: Window) -> list[np.ndarray]:
    columns = find_feature(name)(window)
    shapes = (window.time.shape, window.R.shape)
    if not isinstance(columns, list | tuple) or any(np.shape(column) not in shapes for column in columns):
        raise UserError(f"Feature {name} must return a list of arrays, each (breaths, steps) or (breaths, 1).")
    if not all(np.isfinite(column).all() for column in columns):
        raise UserError(f"Feature {name} gives values that are not finite. Note that u_in can be 0.")
    return columns


def probe_features(names: Sequence[str]) -> list[float]:
    """One number per column, from fixed breaths. A run stores them, and so notices if the features' code changes."""
    step = np.arange(80.0)
    time = 0.0335 * step + 2e-4 * np.sin(step**2)
    inhaling = np.array([[30], [32], [29]]) > step
    u_in = np.where(inhaling, np.array([[3], [20], [90]]) * np.sin(step * 0.7 + 1).clip(0), compute_tail(time + 0.01))
    rows = np.arange(240)
    probe = Breaths(
        breath_id=rows[:3],
        R=np.array([5.0, 20, 50]),
        C=np.array([50.0, 10, 20]),
        starts=np.array([0, 80, 160, 187]),  # the last breath is padded, and has no tail
        id=rows,
        time_step=np.tile(time, 3),
        u_in=u_in.ravel(),
        u_out=~inhaling.ravel(),
        pressure=rows[:0],
    )
    weights = np.linspace(1, 2, 96).reshape(3, 32, 1)
    return list((compute_features(probe, rows[:3], 32, names) * weights).mean(axis=(0, 1)).tolist())
