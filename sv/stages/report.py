"""results.json and the self-contained report.html."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from sv.errors import UserError
from sv.files.tables import read_text
from sv.stages.overview import Result
from sv.stages.plots import bare_det_plot, line_style, training_plot
from sv.stages.summary import result_rows

Rows = Sequence[Sequence[str]]

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem; color: #222; }
h1, h2 { line-height: 1.25; overflow-wrap: anywhere; }
h2 { font-size: 1.25rem; margin: 2.5rem 0 .75rem; }
.wide { overflow-x: auto; }
.wide img { width: clamp(40rem, 100%, 54rem); }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .6rem; text-align: right; border-bottom: 1px solid #ddd; }
th { vertical-align: bottom; }
td { white-space: nowrap; }
tr > :first-child { text-align: left; position: sticky; left: 0; background: #fff; }
.det { display: flex; flex-wrap: wrap; align-items: center; gap: 0 1.5rem; margin-top: 1rem; }
.det img { max-width: 100%; }
.det ul { list-style: none; padding: 0; overflow-wrap: anywhere; }
.det span { display: inline-block; width: 2rem; margin-right: .5rem; vertical-align: middle; }
@media (max-width: 40rem) {
  body { font-size: 13px; }
  tr > :first-child { white-space: normal; overflow-wrap: anywhere; min-width: 8rem; }
}
.note { background: #fff4d6; padding: .6rem 1rem; }
"""
LEGEND = (
    "Intervals come from resampling the speakers. Costs are normalised, and named by their target prior. "
    "actDCF and Cllr read the scores as log-likelihood ratios, so they are poor for uncalibrated systems."
)


def write_report(
    evaluations: Sequence[Path], models: Sequence[Path], results_path: Path, page: Path, note: str
) -> None:
    write_results([read_result(path) for path in evaluations], {}, models, results_path, page, note)


def write_results(
    results: Sequence[dict[str, Any]],
    tables: Mapping[str, Rows],
    models: Sequence[Path],
    results_path: Path,
    page: Path,
    note: str,
) -> None:
    """`tables`, by title, open the page."""
    body = [
        "<h1>Speaker verification results</h1>",
        f'<p class="note">{escape(note)}</p>' * bool(note),
        *(f"<h2>{escape(title)}</h2>\n{_table(rows)}" for title, rows in tables.items()),
        f"<p>{LEGEND}</p>",
    ]
    systems = list(dict.fromkeys(result["system"] for result in results))
    for trials in dict.fromkeys(result["trials"] for result in results):
        group = [result for result in results if result["trials"] == trials]
        body += [f"<h2>{escape(trials)}</h2>", _metrics(group), _det(group, systems)]
    for model in models:
        title = f"Training of {model.name}"
        curves = training_plot(json.loads(read_text(model / "curves.json")))
        body += [f"<h2>{escape(title)}</h2>", f'<div class="wide">{_image(curves, title)}</div>']
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>sv results</title>'
    page.write_text(
        "\n".join(["<!doctype html>", f'<html lang="en">{head}<style>{STYLE}</style>', *body, "</html>\n"]), "utf-8"
    )
    noted = {"note": note} if note else {}
    rows = [{name: value for name, value in result.items() if name != "det"} | noted for result in results]
    results_path.write_text(json.dumps(rows, indent=1) + "\n")


def read_result(path: Path, key: str = "det", maker: str = "sv evaluate --save") -> dict[str, Any]:
    try:
        result = json.loads(read_text(path))
        if isinstance(result, dict) and key in result:
            return result
    except json.JSONDecodeError:
        pass
    raise UserError(f"{path}: expected a file from {maker}")


def _metrics(group: Sequence[Result]) -> str:
    """The numbers of trials stand above the table or, if the systems differ in them, in it."""
    rows = [[row[0], *row[2:]] for row in result_rows(group)]
    counts = [(f"{result['targets']:,}", f"{result['nontargets']:,}") for result in group]
    if len(set(counts)) == 1:
        return "<p>{} target and {} non-target trials.</p>\n".format(*counts[0]) + _table(rows)
    return _table([[*row, *more] for row, more in zip(rows, [("targets", "non-targets"), *counts], strict=True)])


def _det(group: Sequence[Result], systems: Sequence[str]) -> str:
    """The legend is text, so it hides no curve and fits any screen. A system keeps its style on every trial set."""
    numbers = [systems.index(result["system"]) for result in group]
    if len(set(numbers)) < len(numbers):  # Score files of one name, from different folders.
        numbers = list(range(len(group)))
    figure = bare_det_plot(zip(numbers, (result["det"] for result in group), strict=True))
    legend = "".join(
        f'<li><span style="border-top: 3px {dash} {colour}"></span>{escape(result["system"])}</li>'
        for (colour, dash), result in zip(map(line_style, numbers), group, strict=True)
    )
    image = _image(figure, f"DET curves on {group[0]['trials']}")
    return f'<div class="det">{image}<ul>{legend}</ul></div>'


def _table(rows: Rows) -> str:
    lines = [
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for row, tag in zip(rows, ["th", *["td"] * len(rows)], strict=False)
    ]
    return '<div class="wide"><table>\n' + "\n".join(lines) + "\n</table></div>"


def _image(figure: Figure, description: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{encoded}">'
