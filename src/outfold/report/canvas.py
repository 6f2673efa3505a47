"""Turning panels into a Matplotlib figure or SVG, with fonts for every script in them."""

import io
import re
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import ScalarFormatter

from outfold.base.errors import OutfoldError, shorten
from outfold.report.strokes import GREY, INK, Mark, Panel, label

_WIDTH = 4.3  # Of one panel, in inches.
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
    for text in (axes.xaxis.label, axes.yaxis.label):  # The user's axes made theirs beforehand.
        text.set_parse_math(False)
    use_fonts_that_cover(axes)


def _handle(mark: Mark) -> Line2D | Patch:
    if mark.shape == "area":
        return Patch(color=mark.colour, linewidth=0)
    if mark.shape in ("line", "dashes"):
        return Line2D([], [], color=mark.colour, linestyle="-" if mark.shape == "line" else "--")
    return Line2D([], [], color=mark.colour, marker=mark.shape, markersize=5, linestyle="")


class _ShownOnce(Figure):
    """A notebook shows a cell's value, and then every open figure. This one closes in between."""

    def _repr_html_(self) -> Any:
        from matplotlib import pyplot

        if "inline" in matplotlib.get_backend():
            pyplot.close(self)
        return super()._repr_html_()


def draw_figure(
    title: str, panels: Sequence[Panel], marks: Sequence[Mark], ax: Any = None
) -> Figure:
    """Return a figure with some panels, and a legend of ``marks``.

    It is a new pyplot figure or, given ``ax``, the one that holds those axes.
    """
    from matplotlib import pyplot

    panels = panels or [Panel("", _nothing_to_draw, 0.6)]
    if ax is not None:
        return _draw_into(ax, panels, marks)
    across = min(len(panels), 2 if len(panels) <= 8 else 3)
    heights = [
        max(panel.height for panel in panels[index : index + across]) + 0.45
        for index in range(0, len(panels), across)
    ]
    # A backend that starts inside the style's context would lose its own settings with it.
    figure = pyplot.figure(
        figsize=(max(_WIDTH * across, 6), sum(heights) + 0.8),
        facecolor="white",
        layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.1),
        FigureClass=_ShownOnce,
    )
    with matplotlib.rc_context(_STYLE):
        grid = figure.add_gridspec(len(heights), across, height_ratios=heights, wspace=0.06)
        for index, panel in enumerate(panels):
            axes = figure.add_subplot(grid[divmod(index, across)])
            axes.set_title(label(panel.title, 52))
            _draw(panel, axes)
        figure.suptitle(label(title, 70), x=0.01, ha="left", size=12, weight="bold")
        _add_legend(figure, marks, loc="outside lower center", ncols=min(len(marks), 3 * across))
        use_fonts_that_cover(figure)
    return figure


def _draw_into(ax: Any, panels: Sequence[Panel], marks: Sequence[Mark]) -> Figure:
    """Draw a panel in each of the user's axes, for as long as both last."""
    given = np.ravel(np.array(ax, dtype=object)).tolist()
    if not given or not all(isinstance(axes, Axes) for axes in given):
        raise OutfoldError(
            f"ax must be Matplotlib axes, or a list of them, not {shorten(repr(ax))}."
        )
    with matplotlib.rc_context(_STYLE):
        for axes, panel in zip(given, panels, strict=False):
            axes.set_title(label(panel.title, 52), loc="center", parse_math=False)
            _draw(panel, axes)
        drawn = {to_hex(line.get_color()) for axes in given for line in axes.lines}
        marks = [mark for mark in marks if mark.shape in ("area", "dashes") or mark.colour in drawn]
        _add_legend(given[0], marks, loc="best")
        use_fonts_that_cover(given[0])
    figure: Figure = given[0].get_figure(root=True)
    return figure


def _add_legend(owner: Figure | Axes, marks: Sequence[Mark], **placing: Any) -> None:
    if marks:
        legend = owner.legend([*map(_handle, marks)], ["?"] * len(marks), **placing)
        # Set afterwards, since a legend drops a label that starts with an underscore.
        for text, mark in zip(legend.get_texts(), marks, strict=True):
            text.set_text(label(mark.text, 36))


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
        figure = Figure(figsize=(_WIDTH, panel.height), layout="constrained", facecolor="none")
        _draw(panel, figure.add_subplot())
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        canvas: Any = FigureCanvasSVG(figure)  # The figure's own savefig would draw it twice.
        canvas.print_svg(content := io.StringIO(), metadata=unsigned)
    rest = content.getvalue().partition("<svg")[2].partition(">")[2]
    # Users' text cannot match these patterns, since its angle brackets have been escaped.
    rest = re.sub(r"<style.*?</style>|(?<=<g) id=\"\w+\.?\w*\"|(?<=>)\s+(?=<)", "", rest)
    rest = re.sub(r"<[^>]*>", lambda tag: _shorten_tag(tag[0]), rest)
    return f'<svg viewBox="0 0 {72 * _WIDTH:g} {72 * panel.height:g}">{rest}'


def _shorten_tag(tag: str) -> str:
    """Return the tag with coordinates to a hundredth of a point, and the page's own font."""
    tag = re.sub(r"font-family: [^;\"]*;? ?", "", tag)
    return re.sub(r"\s+", " ", re.sub(r"(\.\d\d)\d+", r"\1", tag))


def use_fonts_that_cover(artist: Artist) -> None:
    """Give each text under an artist the further fonts that its characters need."""
    for text in artist.findobj(Text):
        if text.get_text().isascii():
            continue
        usual = font_manager.findfont(text.get_fontproperties())
        missing = [
            character for character in dict.fromkeys(text.get_text()) if not _has(usual, character)
        ]
        if further := list(dict.fromkeys(filter(None, map(_family_with, missing)))):
            text.set_fontfamily([*text.get_fontfamily(), *further])


def _has(path: str, character: str) -> bool:
    try:
        return font_manager.get_font(path).get_char_index(ord(character)) != 0
    except (OSError, RuntimeError):  # The file has gone, or holds only bitmaps.
        return False


@cache
def _family_with(character: str) -> str | None:
    """Return a family that has the character: a plain sans-serif one, if there is a choice."""
    entries = sorted(
        font_manager.fontManager.ttflist,
        key=lambda font: (
            "Sans" not in font.name,
            "Mono" in font.name,
            font.weight != 400,
            font.name,
        ),
    )
    # A "last resort" font has a box for every character.
    real = (font for font in entries if "lastresort" not in font.name.replace(" ", "").lower())
    return next((font.name for font in real if _has(font.fname, character)), None)
