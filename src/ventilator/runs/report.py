"""One self-contained HTML page about a run."""

import base64
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ventilator.files import write_bytes
from ventilator.runs import plots
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import OUT_OF_FOLD, REPORT, Run
from ventilator.runs.predictions import Predictions, Source
from ventilator.runs.scoring import measure_errors

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #202124; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: 0 } h2 { margin-top: 1.6em; font-size: 1.15em } img { width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em 1.4em .2em 0; text-align: right; border-bottom: 1px solid #e4e6e8 }
th:first-child, td:first-child { text-align: left }
.warning { background: #fff3cd; padding: .5em 1em; border-radius: 4px }
"""
SOURCES = {
    Source.RECOVERED: "Recovered without a model",
    Source.RECOVERED_WITH_MODEL: "Recovered with the model's help",
    Source.GAP_FILLER: "Gap filler",
    Source.NETWORK: "Network",
}
SHOWN_BREATHS = 8


def write_report(run: Run, data: Dataset) -> Path:
    metrics, title = run.require_current(), escape(f"Run {run.name}")
    backbone = "Blend of" if run.is_blend else f"{run.settings.backbone}, preset"
    sizes = f"{run.data.train_breaths:,} training and {run.data.test_breaths:,} test breaths"
    parts = [f"<h1>{title}</h1><p>{escape(f'{backbone} {run.describe_settings()}. {sizes}.')}</p>"]
    if run.data.simulated:
        parts.append('<p class="warning">Simulated breaths: these scores say nothing about the competition.</p>')
    if metrics["cv"]:
        parts += [_tabulate_scores("Out of fold", {"All scored rows": metrics["cv"]}), *_describe_errors(run, data)]
        parts += ["<h2>Error by lung</h2>", _tabulate_scores("Lung", metrics["cv"]["lungs"])]
        parts += ["<h2>Error by fold</h2>", _tabulate_scores("Fold", metrics["cv"]["folds"])]
    else:
        parts.append("<p>The models were trained on all the data, so there is no CV.</p>")
    parts += _show_learning(run, "Learning curves")
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    page = f'<!doctype html>\n<html lang="en">{head}<style>{STYLE}</style>\n' + "\n".join(parts) + "\n</html>\n"
    write_bytes(run.folder / REPORT, page.encode())
    return run.folder / REPORT


def _describe_errors(run: Run, data: Dataset) -> Iterator[str]:
    train = data.train
    predictions = Predictions.load(run.folder / OUT_OF_FOLD).align(train.id[train.scored_rows])
    errors = measure_errors(train, predictions)
    total = errors.final.sum() or 1
    by_source = [
        (label, f"{rows.mean():.1%}", f"{errors.final[rows].mean():.4f}", f"{errors.final[rows].sum() / total:.1%}")
        for source, label in SOURCES.items()
        if (rows := errors.source == source).any()
    ]
    yield "<h2>Error by how a row was predicted</h2>"
    yield _tabulate(("Source", "Rows", "MAE", "Share of the error"), by_source)

    counts = np.bincount(errors.breath)
    scored = np.flatnonzero(counts)
    ranked = scored[np.argsort(np.bincount(errors.breath, errors.final)[scored] / counts[scored], kind="stable")]
    typical = np.unique(np.linspace(0.3, 0.8, SHOWN_BREATHS) * len(ranked) // 1).astype(int)
    yield _embed("Typical breaths", plots.plot_breaths(train, predictions, errors, ranked[typical]))
    yield _embed("Worst breaths", plots.plot_breaths(train, predictions, errors, ranked[::-1][:SHOWN_BREATHS]))
    yield _embed("Error by step", plots.plot_error_by_step(train, errors))


def _show_learning(run: Run, title: str) -> Iterator[str]:
    if not run.is_blend:
        yield _embed(title, plots.plot_learning(run.jobs))
    for member in run.members:
        yield from _show_learning(member.run, f"{title}: {member.run.name}")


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
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130, metadata={"Software": None})
    source = "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
    return f'<h2>{escape(title)}</h2><img alt="{escape(title)}" src="{source}">'
