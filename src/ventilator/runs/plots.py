"""The report's figures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

from ventilator.data.breaths import Breaths
from ventilator.runs.folder import Job
from ventilator.runs.predictions import Predictions, is_recovered
from ventilator.runs.scoring import Errors

BLUE, ORANGE, GREEN, GREY = "#2166ac", "#d6600a", "#1b9e5a", "#9aa0a6"
WIDTH = 11  # inches
TITLES = {"network": "Network", "filler": "Gap filler, on rows not recovered"}


def _make_figure(height: float, rows: int, columns: int) -> tuple[Figure, np.ndarray]:
    figure = Figure((WIDTH, height), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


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


def plot_error_by_step(train: Breaths, errors: Errors) -> Figure:
    step = train.scored_rows - train.starts[errors.breath]
    counts = np.bincount(step)
    figure, (panel,) = _make_figure(2.6, 1, 1)
    curves = [(errors.network, BLUE, "network alone"), (errors.final, ORANGE, "with recovery")]
    for values, colour, label in curves if errors.source.any() else curves[:1]:
        means = np.bincount(step, values)[counts > 0] / counts[counts > 0]
        panel.plot(np.flatnonzero(counts), means, ".-", color=colour, label=label)
    panel.set(xlabel="step", ylabel="MAE, cmH2O", ylim=0)
    panel.legend(frameon=False)
    return figure


def plot_breaths(train: Breaths, predictions: Predictions, errors: Errors, chosen: np.ndarray) -> Figure:
    """`predictions` must be in the order of `errors`."""
    figure, panels = _make_figure(5.2, 2, 4)
    for panel in panels[len(chosen) :]:
        panel.remove()
    for panel, breath in zip(panels, chosen, strict=False):
        places = np.flatnonzero(errors.breath == breath)
        rows, predicted = train.scored_rows[places], predictions.select(places)
        time, final = train.time_step[rows], predicted.finish()
        recovered = is_recovered(predicted.source)
        panel.plot(time, train.pressure[rows], color="black", lw=1, label="true pressure")
        panel.plot(time, predicted.network, color=BLUE, lw=1, label="network alone")
        if errors.source.any():
            panel.plot(time[recovered], final[recovered], "o", color=GREEN, ms=3.5, label="recovered")
            panel.plot(time[~recovered], final[~recovered], "x", color=ORANGE, ms=5, label="gap filled")
        lung = f"R={train.R[breath]:g} C={train.C[breath]:g}"
        panel.set_title(f"{train.breath_id[breath]}: {lung}, MAE {errors.final[places].mean():.2f}", fontsize=10)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.supxlabel("time, s", fontsize=10)
    figure.supylabel("cmH2O", fontsize=10)
    return figure
