"""Turning panels into a Matplotlib figure, or into SVG for the page."""

import io
import re
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import ScalarFormatter

from outfold.report.drawing.panel import GREY, INK, Mark, Panel, label

_WIDTH = 4.3
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A level named $x$ stays as it is written.
    "text.usetex": False,
    "text.color": INK,
    "font.size": 8.5,
    "figure.facecolor": "white",
    "axes.facecolor": "none",
    "axes.edgecolor": "#b6bec8",
    "axes.labelcolor": GREY,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 7),
    "lines.linewidth": 1.3,
    "lines.markersize": 3.6,
    "legend.frameon": False,
}


def _draw(panel: Panel, axes: Axes) -> None:
    axes.tick_params(color="#b6bec8", labelcolor="#4a5563", labelsize=8, length=2.5, width=0.7)
    axes.grid(axis="y", color="#edf0f3", linewidth=0.7)
    axes.set_axisbelow(True)
    axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    panel.draw(axes)
    for axis in (axes.xaxis, axes.yaxis):
        if not isinstance(axis.get_major_formatter(), ScalarFormatter):
            # Ticks that are made later, on drawing, would not have this style.
            for text in axis.get_ticklabels():
                text.set_parse_math(False)


def _handle(mark: Mark) -> Line2D | Patch:
    if mark.shape == "area":
        return Patch(color=mark.colour, linewidth=0)
    if mark.shape in ("line", "dashes"):
        return Line2D([], [], color=mark.colour, linestyle="-" if mark.shape == "line" else "--")
    return Line2D([], [], color=mark.colour, marker=mark.shape, markersize=5, linestyle="")


def draw_figure(title: str, panels: Sequence[Panel], marks: Sequence[Mark]) -> Figure:
    """Return a new pyplot figure with some panels, and a legend of ``marks``."""
    from matplotlib import pyplot

    panels = panels or [Panel("", _nothing_to_draw, 0.6)]
    across = min(len(panels), 2 if len(panels) <= 8 else 3)
    heights = [
        max(panel.height for panel in panels[at : at + across]) + 0.45
        for at in range(0, len(panels), across)
    ]
    with matplotlib.rc_context(_STYLE):
        size = (max(_WIDTH * across, 6), sum(heights) + 0.8)
        figure = pyplot.figure(figsize=size, layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.1))
        grid = figure.add_gridspec(len(heights), across, height_ratios=heights, wspace=0.06)
        for at, panel in enumerate(panels):
            axes = figure.add_subplot(grid[divmod(at, across)])
            axes.set_title(label(panel.title, 52))
            _draw(panel, axes)
        figure.suptitle(label(title, 70), x=0.01, ha="left", size=12, weight="bold")
        if marks:
            legend = figure.legend(
                [*map(_handle, marks)],
                ["?"] * len(marks),
                loc="outside lower center",
                ncols=min(len(marks), 3 * across),
            )
            # Set afterwards, since a legend drops a label that starts with an underscore.
            for text, mark in zip(legend.get_texts(), marks, strict=True):
                text.set_text(label(mark.text, 36))
    return figure


def _nothing_to_draw(axes: Axes) -> None:
    axes.set_axis_off()
    axes.text(
        0, 0.5, "There is nothing to draw: see the table.", color=GREY, transform=axes.transAxes
    )


def draw_svg(panel: Panel, salt: str) -> str:
    """Return a panel as an ``svg`` element with real text. ``salt`` keeps its ids its own."""
    style = {**_STYLE, "svg.fonttype": "none", "svg.hashsalt": salt}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser has its own fonts.
        figure = Figure(figsize=(_WIDTH, panel.height), layout="constrained")
        _draw(panel, figure.add_subplot())
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(content := io.StringIO(), format="svg", metadata=unsigned, transparent=True)
    rest = content.getvalue().partition("<svg")[2].partition(">")[2]
    # Users' text cannot match these patterns, since its angle brackets have been escaped.
    rest = re.sub(r"<style.*?</style>|(?<=<g) id=\"\w+\.?\w*\"|(?<=>)\s+(?=<)", "", rest)
    rest = re.sub(r"<[^>]*>", lambda tag: _shorten_tag(tag[0]), rest)
    return f'<svg viewBox="0 0 {72 * _WIDTH:g} {72 * panel.height:g}">{rest}'


def _shorten_tag(tag: str) -> str:
    """Return the tag with coordinates to a hundredth of a point, and the page's own font."""
    tag = re.sub(r"font-family: [^;\"]*;? ?", "", tag)
    return re.sub(r"\s+", " ", re.sub(r"(\.\d\d)\d+", r"\1", tag))
