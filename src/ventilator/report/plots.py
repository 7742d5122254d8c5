"""The report's figures."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter

from ventilator.data.predictions import is_recovered
from ventilator.pipeline.held_out import HeldOut
from ventilator.recovery.recover import recover_pressures
from ventilator.runs.folder import Job

BLUE, ORANGE, GREEN, GREY = "#2166ac", "#d6600a", "#1b9e5a", "#9aa0a6"
PURPLE = "#7b52a1"
CALIBRATION_BINS = 10
WIDTH = 11  # inches
TITLES = {"network": "Network", "filler": "Gap filler, on rows not recovered", "lung": "Lung, one step ahead"}


def _make_figure(height: float, rows: int, columns: int) -> tuple[Figure, np.ndarray]:
    figure = Figure((WIDTH, height))
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def render(figure: Figure) -> bytes:
    if not figure.legends:  # one with a legend of its own has left room for it
        TightLayoutEngine(pad=0.5).execute(figure)  # as the figure's own engine, it would draw everything twice
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130, metadata={"Software": None})
    return picture.getvalue()


def plot_learning(jobs: Sequence[Job]) -> Figure:
    histories = [job.read_histories() for job in jobs]
    models = [model for model in TITLES if any(model in history for history in histories)]
    figure, panels = _make_figure(3, 1, max(len(models), 1))
    for panel, model in zip(panels, models, strict=False):
        for number, points in enumerate(history[model] for history in histories if model in history):
            for key, colour, label in (("train", GREY, "training batches"), ("validation", BLUE, "validation")):
                if points[0][key] is not None:
                    steps, errors = [point["step"] for point in points], [point[key] for point in points]
                    panel.plot(steps, errors, ".-", color=colour, lw=1, ms=3, label=None if number else label)
        panel.set(title=TITLES[model], xlabel="optimiser step", ylabel="MAE, cmH2O", yscale="log")
        for set_formatter in (panel.yaxis.set_major_formatter, panel.yaxis.set_minor_formatter):
            set_formatter(FormatStrFormatter("%.2g"))
        panel.legend(frameon=False)
    return figure


def plot_error_by_step(held_out: HeldOut) -> Figure:
    errors = held_out.errors
    step = errors.row - held_out.data.train.starts[errors.breath]
    counts = np.bincount(step)
    figure, (panel,) = _make_figure(2.6, 1, 1)
    curves = [(errors.network, BLUE, "network alone"), (errors.final, ORANGE, "with recovery")]
    for values, colour, label in curves if errors.source.any() else curves[:1]:
        means = np.bincount(step, values)[counts > 0] / counts[counts > 0]
        panel.plot(np.flatnonzero(counts), means, ".-", color=colour, label=label)
    panel.set(xlabel="step", ylabel="MAE, cmH2O", ylim=0)
    panel.legend(frameon=False)
    return figure


def plot_breaths(held_out: HeldOut, chosen: np.ndarray) -> Figure:
    """Each breath's pressure above its `u_in`, with the controller's setting."""
    train, errors = held_out.data.train, held_out.errors
    settings = recover_pressures(train, chosen).setting
    figure = Figure((WIDTH, 7.4))
    grid = figure.add_gridspec(2, 4, left=0.06, right=0.98, bottom=0.07, top=0.9, hspace=0.28, wspace=0.2)
    legend: dict[str, Line2D] = {}
    for place, (breath, (kp, ki, target)) in enumerate(zip(chosen, settings, strict=True)):
        pair = grid[place].subgridspec(2, 1, height_ratios=(2.4, 1), hspace=0.08)
        above, below = pair.subplots(sharex=True, squeeze=False).ravel()
        places = np.flatnonzero(errors.breath == breath)
        rows = errors.row[places]
        predicted = held_out.predictions.select(places)
        time = train.time_step[rows]
        above.plot(time, train.pressure[rows], color="black", lw=1, label="true pressure")
        above.plot(time, predicted.network, color=BLUE, lw=1, label="network alone")
        if errors.source.any():
            recovered = is_recovered(predicted.source)
            above.plot(time[recovered], predicted.pressure[recovered], "o", color=GREEN, ms=3.5, label="recovered")
            above.plot(time[~recovered], predicted.pressure[~recovered], "x", color=ORANGE, ms=5, label="gap filled")
        if target:
            above.axhline(target, color=GREY, lw=1, ls="--", label="target")
        below.plot(time, train.u_in[rows], ".-", color=PURPLE, lw=1, ms=3, label="u_in")
        lung = f"R={train.R[breath]:g} C={train.C[breath]:g}"
        setting = f"kp {kp:.2g}, ki {ki:.2g}, target {target:g}" if target else "no setting found without a model"
        above.set_title(f"{train.breath_id[breath]}: {lung}, MAE {errors.final[places].mean():.2f}\n{setting}", size=9)
        for panel, unit in ((above, "cmH2O"), (below, "u_in")):
            panel.spines[["top", "right"]].set_visible(False)
            panel.set_ylabel("" if place % 4 else unit)
            legend |= {str(drawn.get_label()): drawn for drawn in panel.lines}
    figure.legend(legend.values(), legend, loc="upper center", ncols=6, frameon=False)
    figure.supxlabel("time, s", fontsize=10)
    return figure


def plot_calibration(groups: dict[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Each group has its rows' expected and actual errors."""
    figure, panels = _make_figure(3.4, 1, 2)
    for panel in panels[len(groups) :]:
        panel.remove()
    for panel, (title, (expected, actual)) in zip(panels, groups.items(), strict=False):
        bins = np.array_split(np.argsort(expected), min(CALIBRATION_BINS, len(expected)))
        means = np.array([(expected[rows].mean(), actual[rows].mean()) for rows in bins])
        panel.plot([0, means.max()], [0, means.max()], color=GREY, lw=1, ls="--", label="calibrated")
        panel.plot(*means.T, "o-", color=BLUE, ms=4, label="tenths of the rows")
        panel.set(title=title, xlabel="expected error, cmH2O", ylabel="MAE, cmH2O")
        panel.legend(frameon=False)
    return figure


def plot_sweep(scores: Sequence[float | None], values: dict[str, Sequence[object]]) -> Figure:
    """The finished trials' scores, in order and against each setting."""
    done = [number for number, score in enumerate(scores) if score is not None]
    errors = np.array([scores[number] for number in done])
    lines = len(values) // 3 + 1
    figure, panels = _make_figure(3 * lines, lines, min(3, len(values) + 1))
    for panel in panels[len(values) + 1 :]:
        panel.remove()
    panels[0].step(done, np.minimum.accumulate(errors), where="post", color=GREY, lw=1)
    for panel, (name, tried) in zip(panels, {"trial": range(len(scores)), **values}.items(), strict=False):
        is_number = all(type(value) in (int, float) for value in tried)
        places = [tried[number] if is_number else str(tried[number]).replace("$", r"\$") for number in done]
        panel.plot(places, errors, "o", color=BLUE, ms=5)
        panel.plot([places[errors.argmin()]], [errors.min()], "o", color=ORANGE, ms=7)
        panel.set(xlabel=name, ylabel="MAE, cmH2O")
    return figure
