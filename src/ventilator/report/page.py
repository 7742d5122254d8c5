"""One self-contained HTML page about a run."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ventilator.data.predictions import is_recovered
from ventilator.files import write_bytes
from ventilator.pipeline.held_out import HeldOut, load_held_out
from ventilator.pipeline.score import break_down, group_by_reason
from ventilator.report import plots
from ventilator.runs.code import describe_edits
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import REPORT, Run
from ventilator.runs.spelling import describe_run
from ventilator.runs.status import list_caveats, require_current

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #202124; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: 0 } h2 { margin-top: 1.6em; font-size: 1.15em } img { width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em 1.4em .2em 0; text-align: right; border-bottom: 1px solid #e4e6e8 }
th:first-child, td:first-child { text-align: left }
.warning { background: #fff3cd; padding: .5em 1em; border-radius: 4px }
"""
SHOWN_BREATHS = 8


def write_report(run: Run, data: Dataset) -> Path:
    title = escape(f"Run {run.name}")
    sizes = f"{run.data.train_breaths:,} training and {run.data.test_breaths:,} test breaths"
    warnings = [*list_caveats(run), describe_edits(run)]
    if run.data.simulated:
        warnings.append("Simulated breaths: these scores say nothing about the competition.")
    if run.has_cv:
        held_out = load_held_out(run, data)
        if held_out.is_partial:
            warnings.append(f"Only the finished folds are shown: {', '.join(map(str, held_out.finished))}.")
        body = list(_describe_errors(held_out))
    else:
        require_current(run)
        body = ["<p>The run has no out-of-fold predictions, so there is no CV.</p>"]
    parts = [f"<h1>{title}</h1><p>{run.kind.capitalize()}: <code>{escape(describe_run(run))}</code>. {sizes}.</p>"]
    parts += [f'<p class="warning">{escape(warning)}</p>' for warning in warnings if warning]
    parts += body
    for leaf in run.list_leaves():
        if leaf.kind == "trained":
            parts.append(_embed(f"Learning curves of {leaf.name}", plots.plot_learning(leaf.jobs)))
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    page = f'<!doctype html>\n<html lang="en">{head}<style>{STYLE}</style>\n' + "\n".join(parts) + "\n</html>\n"
    write_bytes(run.folder / REPORT, page.encode())
    return run.folder / REPORT


def _describe_errors(held_out: HeldOut) -> Iterator[str]:
    errors = held_out.errors
    cv = break_down(held_out.data.train, held_out.folds, errors)
    yield _tabulate_scores("Out of fold", {"All scored rows": cv})
    yield from _explain_errors(held_out)

    counts = np.bincount(errors.breath)
    scored = np.flatnonzero(counts)
    ranked = scored[np.argsort(np.bincount(errors.breath, errors.final)[scored] / counts[scored], kind="stable")]
    typical = np.unique(np.linspace(0.3, 0.8, SHOWN_BREATHS) * len(ranked) // 1).astype(int)
    yield _embed("Typical breaths", plots.plot_breaths(held_out, ranked[typical]))
    yield _embed("Worst breaths", plots.plot_breaths(held_out, ranked[::-1][:SHOWN_BREATHS]))
    yield from _show_calibration(held_out)
    yield _embed("Error by step", plots.plot_error_by_step(held_out))
    yield "<h2>Error by lung</h2>" + _tabulate_scores("Lung", cv["lungs"])
    yield "<h2>Error by fold</h2>" + _tabulate_scores("Fold", cv["folds"])


def _explain_errors(held_out: HeldOut) -> Iterator[str]:
    errors = held_out.errors
    u_in = held_out.data.train.u_in[errors.row]
    if errors.source.any():
        groups = group_by_reason(errors)
        yield "<h2>Where the error is</h2><p>A row is lost where u_in says too little: at 0 or 100, or under noise.</p>"
    else:
        groups = {"The valve is shut or wide open": u_in % 100 == 0, "The valve is in between": u_in % 100 != 0}
        yield "<h2>Where the error is</h2>"
    lines = [
        (
            reason,
            f"{rows.mean():.1%}",
            f"{np.mean(u_in[rows] == 0):.0%}",
            f"{errors.final[rows].mean():.4f}",
            f"{errors.final[rows].sum() / len(rows):.4f}",
            f"{errors.final[rows].sum() / (errors.final.sum() or 1):.0%}",
        )
        for reason, rows in groups.items()
        if rows.any()
    ]
    yield _tabulate(("Rows", "Share", "With u_in = 0", "Their MAE", "Part of the MAE", "Share of the error"), lines)


def _show_calibration(held_out: HeldOut) -> Iterator[str]:
    predictions, errors = held_out.predictions, held_out.errors
    groups = {"Network alone": (predictions.network_error, errors.network)}
    if errors.source.any():
        gaps = ~is_recovered(errors.source)
        groups["Filled gaps"] = (predictions.expected_error[gaps], errors.final[gaps])
    groups = {name: pair for name, pair in groups.items() if len(pair[0]) and np.isfinite(pair[0]).all()}
    if groups:
        yield _embed("Is the expected error calibrated?", plots.plot_calibration(groups))
        for name, (expected, actual) in groups.items():
            yield f"<p>{name}: the errors are {actual.mean() / expected.mean():.2f} times as large as expected.</p>"


def _tabulate_scores(kind: str, scores: Mapping[str, Mapping[str, Any]]) -> str:
    columns = {"rows": ("Rows", ","), "network_mae": ("MAE, network alone", ".4f")}
    if any(score["recovered_share"] for score in scores.values()):
        columns |= {"mae": ("MAE with recovery", ".4f"), "recovered_share": ("Recovered", ".1%")}
        columns |= {"wrong_share": ("Wrong among them", ".3%")}
    rows = (
        [name, *(format(score[key], style) for key, (_, style) in columns.items())] for name, score in scores.items()
    )
    return _tabulate([kind, *(title for title, _ in columns.values())], rows)


def _tabulate(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def write_row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return "<table>" + write_row("th", header) + "".join(write_row("td", row) for row in rows) + "</table>"


def _embed(title: str, figure: Figure) -> str:
    source = "data:image/png;base64," + base64.b64encode(plots.render(figure)).decode()
    return f'<h2>{escape(title)}</h2><img alt="{escape(title)}" src="{source}">'
