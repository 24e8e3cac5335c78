"""DET curves and training curves."""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import NormalDist
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS, to_hex
from matplotlib.figure import Figure

from sv.errors import UserError

TICKS = np.array([0.01, 0.1, 0.5, 2, 5, 10, 20, 40, 60, 80])  # percent
COLOURS = list(TABLEAU_COLORS.values())
DASHES = ("solid", "dashed", "dotted")  # Matplotlib and CSS share these names.

Curve = Sequence[Sequence[float]]  # false-alarm rates, and miss rates


def line_style(number: int) -> tuple[str, str]:
    """A colour and a kind of dash."""
    turn, place = divmod(number, len(COLOURS))
    return to_hex(COLOURS[place]), DASHES[turn % len(DASHES)]


def det_plot(curves: Mapping[str, Curve]) -> Figure:
    figure = bare_det_plot(enumerate(curves.values()))
    _add_legend(figure.axes[0], list(curves), "upper right")
    return figure


def bare_det_plot(curves: Iterable[tuple[int, Curve]]) -> Figure:
    """Miss against false-alarm rate, both on the normal deviate scale. Each curve has the number of its style."""
    figure = Figure(figsize=(6, 6), layout="constrained")
    axes = figure.subplots()
    for number, (false_alarms, misses) in curves:
        colour, dash = line_style(number)
        axes.plot(_probit(false_alarms), _probit(misses), color=colour, linestyle=dash)
    ticks, labels = _probit(TICKS / 100), [f"{tick:g}" for tick in TICKS]
    limits = ticks[0], ticks[-1]
    axes.plot(limits, limits, color="0.7", linewidth=0.8)
    axes.set_xticks(ticks, labels)
    axes.set_yticks(ticks, labels)
    axes.set(xlim=limits, ylim=limits, xlabel="False alarms (%)", ylabel="Misses (%)", aspect="equal")
    axes.grid(color="0.9")
    return figure


def training_plot(history: Sequence[Mapping[str, float]]) -> Figure:
    figure = Figure(figsize=(9, 3), layout="constrained")
    steps = [point["step"] for point in history]
    measures = [measure for measure in ("loss", "accuracy") if f"train_{measure}" in history[0]]
    for axes, measure in zip(figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True):
        parts = [part for part in ("train", "validation") if f"{part}_{measure}" in history[0]]
        for part in parts:
            axes.plot(steps, [point[f"{part}_{measure}"] for point in history], ".-")
        axes.set(xlabel="step", ylabel=measure)
        axes.grid(color="0.9")
        _add_legend(axes, parts, "best")
    return figure


def save_plot(figure: Figure, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UserError(f"{path.name}: a plot's name must end in .png, .pdf or .svg")
    figure.savefig(content := io.BytesIO(), format=path.suffix[1:].lower())  # The PDF writer hides a full disk.
    path.write_bytes(content.getvalue())


def _add_legend(axes: Axes, names: Sequence[str], place: Literal["upper right", "best"]) -> None:
    for text in axes.legend(axes.lines[: len(names)], names, loc=place).get_texts():
        text.set_parse_math(False)  # A system's name is text, even with dollar signs in it.


def _probit(rates: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.array([NormalDist().inv_cdf(rate) for rate in np.clip(rates, 1e-7, 1 - 1e-7)])
