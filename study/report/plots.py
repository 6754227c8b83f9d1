"""Draw a section's panels as one SVG."""

import io
import math
import textwrap
import warnings
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from .document import Panel, Series

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"]
_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titley": 1.0,
    "font.size": 9.5,
    "grid.color": "#e8e8e8",
    "legend.fontsize": 8.5,
    "legend.edgecolor": "none",
    "svg.fonttype": "none",
    "svg.hashsalt": "lastlayer",
    "text.parse_math": False,
}
_WIDTH = 10
_PANEL_HEIGHT = 3.2
_LABEL_LENGTH = 52


def draw(panels: list[Panel]) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        entries = panels[0].entries
        figure = _sideways(panels, entries) if entries else _upright(panels)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _upright(panels: list[Panel]) -> Figure:
    across = 3 if len(panels) % 3 == 0 else min(len(panels), 2)
    down = math.ceil(len(panels) / across)
    height = _PANEL_HEIGHT * down
    figure = Figure(figsize=(_WIDTH, height))
    # Fixed margins: automatic layout would draw everything twice.
    figure.subplots_adjust(0.075, 0.55 / height, 0.98, 1 - 0.3 / height, 0.28, 0.42)
    for number, panel in enumerate(panels, 1):
        _draw_panel(figure.add_subplot(down, across, number), panel)
    return figure


def _sideways(panels: list[Panel], entries: list[str]) -> Figure:
    """One line for each entry, across all panels, so that long names have room."""
    labels = [textwrap.fill(entry, _LABEL_LENGTH) for entry in entries]
    names = [textwrap.fill(one.label, _LABEL_LENGTH) for one in panels[0].series]
    line = max(0.14 * len(names) + 0.1, 0.18 * max(label.count("\n") + 2 for label in labels))
    figure = Figure(
        figsize=(_WIDTH, 1 + line * len(labels) + 0.1 * len(names)), layout="constrained"
    )
    for axes, panel in zip(
        figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], panels, strict=True
    ):
        handles = []
        for number, one in enumerate(panel.series):
            places = [x + 0.7 * ((number + 0.5) / len(names) - 0.5) for x in one.x]
            handles += axes.plot(one.y, places, "o", markersize=4)
            axes.hlines(places, one.low, one.high, color=handles[-1].get_color(), linewidth=1)
        _label(axes, panel)
        axes.set_yticks(range(len(labels)), labels)
        axes.set_yticks([n + 0.5 for n in range(len(labels))], minor=True)
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.grid(False, axis="y")
        axes.grid(True, "minor", "y")
        axes.tick_params("y", which="both", length=0)
    figure.legend(handles, names, loc="outside lower center", ncols=2)
    return figure


def _label(axes: Any, panel: Panel) -> None:
    axes.set(title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label)
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        if name in panel.percent:
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{round(100 * value, 4):g}%"))


def _draw_panel(axes: Any, panel: Panel) -> None:
    if panel.diagonal:
        span = [min((v for one in panel.series for v in (*one.x, *one.y)), default=0), 1]
        axes.plot(span, span, color="#999999", linewidth=1, linestyle="--")
    if panel.marker is not None:
        axes.axvline(panel.marker, color="#222222", linewidth=1, linestyle="--", label="threshold")
    for one in panel.series:
        _draw_series(axes, one)
    _label(axes, panel)
    if panel.ticks:
        axes.set_xticks(range(len(panel.ticks)), panel.ticks)
        axes.set_xlim(-0.5, len(panel.ticks) - 0.5)
    if len(panel.series) > 1:
        axes.legend()


def _draw_series(axes: Any, one: Series) -> None:
    if one.style == "bars":
        axes.vlines(one.x, 0, one.y, linewidth=5, label=one.label)
        return
    dots = one.style in ("points", "joined")
    (line,) = axes.plot(
        one.x,
        one.y,
        label=one.label,
        marker="o" if dots else "",
        markersize=4,
        linestyle="" if one.style == "points" else "-",
        drawstyle="steps-mid" if one.style == "area" else "default",
        linewidth=1.4,
    )
    if one.style == "area":
        axes.fill_between(one.x, one.y, step="mid", color=line.get_color(), alpha=0.12)
    if one.low is not None:
        axes.vlines(one.x, one.low, one.high, color=line.get_color(), linewidth=1, alpha=0.6)
