"""Draws docs/gap.png: a typical breath with a long gap, from the export of a run on simulated breaths.

python benchmarks/plot_gap.py RUN_FOLDER OUT.png
"""

import sys

from matplotlib.figure import Figure

import ventilator
from ventilator.report.plots import BLUE, GREEN, ORANGE, PURPLE


def main(folder: str, out: str) -> None:
    run = ventilator.load_run(folder)
    if not run.metrics["simulated"]:
        sys.exit("Real breaths may not be redistributed, in a picture either.")
    rows = run.oof()
    gaps = rows[rows.source < 2].eval("miss = abs(predicted - pressure)").groupby("breath_id").miss
    misses = gaps.mean()[gaps.size().between(12, 18)].sort_values()
    breath = rows[rows.breath_id == misses.index[len(misses) // 2]]
    time, is_gap = breath.time_step, breath.source < 2
    figure = Figure((8, 4), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    band = breath.predicted - 2 * breath.expected_error, breath.predicted + 2 * breath.expected_error
    above.fill_between(time, *band, color=ORANGE, alpha=0.25, lw=0, label="twice the expected error")
    above.plot(time, breath.pressure, color="black", lw=1, label="true pressure")
    above.plot(time, breath.network, color=BLUE, lw=1, label="network alone")
    above.plot(time[~is_gap], breath.predicted[~is_gap], "o", color=GREEN, ms=4, label="recovered")
    above.plot(time[is_gap], breath.predicted[is_gap], "x", color=ORANGE, label="gap filled")
    above.set(ylabel="cmH2O", title="A simulated breath")
    above.legend(frameon=False, fontsize=9)
    below.plot(time, breath.u_in, ".-", color=PURPLE, lw=1)
    below.set(xlabel="time, s", ylabel="u_in")
    figure.savefig(out, dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
