"""The parts of a plot, and the ways of drawing that exhibits share. Matplotlib is not imported."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from outfold.base.arrays import Mask, Vector
from outfold.display.text import clip, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK, GREY, PALE = "#1d2733", "#6b7684", "#dde2e8"
BLUE, ORANGE = "#1f5a9e", "#d9741f"
# Shapes differ too, for readers and printers without colour.
MODEL_STYLES = ((BLUE, "D"), (ORANGE, "s"), ("#2a9482", "^"), ("#9467b5", "v"))

_CHARACTERS_ACROSS = 54  # Of tick labels that fit along one panel without slanting.
_MOST_MARKERS = 30  # A line through more points is drawn without them.


def label(text: object, width: int = 28) -> str:
    """Return users' text as it can stand in a figure."""
    return clip(printable(str(text)), width)


@dataclass(frozen=True)
class Mark:
    """One entry of a legend. ``shape`` is a Matplotlib marker, ``area``, ``line`` or ``dashes``."""

    text: str
    colour: str
    shape: str = "o"


@dataclass(frozen=True)
class Panel:
    """One small plot. Panels stand two abreast, or alone on a narrow screen."""

    title: str
    draw: Callable[["Axes"], None]
    height: float = 2.45
    """In inches."""


def numbers(table: pl.DataFrame, column: str) -> Vector:
    """Return a column with NaN for null."""
    return table[column].cast(pl.Float64).to_numpy()


def parts(table: pl.DataFrame, column: str) -> dict[str, pl.DataFrame]:
    """Return the table's rows for each value of a column, in order."""
    return {key[0]: rows for key, rows in table.partition_by(column, as_dict=True).items()}


def rows_height(count: int) -> float:
    """Return the height of a panel that lists ``count`` things down its side."""
    return 0.7 + 0.2 * max(count, 2)


def name_rows(axes: "Axes", names: Sequence[str], width: int = 24) -> None:
    """Label rows from the top, and turn the grid to suit."""
    axes.set_yticks(range(len(names)), [label(name, width) for name in names])
    axes.set_ylim(max(len(names), 2) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="y", visible=False)
    axes.grid(axis="x", color="#edf0f3", linewidth=0.7)
    axes.locator_params(axis="x", nbins=4)


def name_columns(axes: "Axes", names: Sequence[str], most: int = 19) -> None:
    """Label up to ``most`` places along the bottom, slanting the labels if they would touch."""
    positions = range(0, len(names), math.ceil(len(names) / most))
    texts = [label(names[index], 18) for index in positions]
    crowded = (max(map(len, texts)) + 1) * len(texts) > _CHARACTERS_ACROSS
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(positions, texts, **(slant if crowded else {}))
    axes.set_xlim(-0.6, len(names) - 0.4)


def percentages(axes: "Axes", sides: str) -> None:
    """Label the ``x`` or ``y`` axis, or both, in per cent."""
    for side in sides:
        getattr(axes, f"{side}axis").set_major_formatter(lambda share, _: f"{100 * share:z.4g}%")


def rule(axes: "Axes", *, x: float | None = None, y: float | None = None) -> None:
    """Draw a line to judge by."""
    line = axes.axhline(y) if x is None and y is not None else axes.axvline(x or 0)
    line.set(color=GREY, linewidth=0.8, zorder=1.5)


def series(axes: "Axes", x: Any, y: Vector, mark: Mark, *, joined: bool = True) -> None:
    """Draw one model's values."""
    marker = "" if joined and len(y) > _MOST_MARKERS else mark.shape
    axes.plot(x, y, color=mark.colour, marker=marker, linestyle="-" if joined else "", ms=3.2)


def actuals(axes: "Axes", x: Any, bins: pl.DataFrame, colour: str = INK) -> None:
    """Draw each bin's mean response, with its interval."""
    axes.vlines(x, numbers(bins, "lower"), numbers(bins, "upper"), colour, lw=0.9, alpha=0.55)
    axes.plot(x, numbers(bins, "actual"), "o", color=colour, zorder=3)


def ceiling(values: Vector) -> float:
    """Return the largest value worth showing: one wild model must not flatten the others."""
    known = np.sort(values[np.isfinite(values)])
    best, usual = known[0], known[(len(known) - 1) // 2] - known[0]
    limit = best + np.clip(10 * usual, 2 * abs(best), 20 * abs(best))
    return float(known[known <= limit][-1] if best and len(known) > 3 else known[-1])


def worth_showing(values: Vector, *, higher_is_better: bool) -> Mask:
    """Return which models' errors or scores are not so poor that they would flatten the others."""
    losses = 1 - values if higher_is_better else values
    return losses <= ceiling(losses) if np.isfinite(losses).any() else np.isfinite(losses)


def bin_limits(bins: pl.DataFrame) -> tuple[float, float]:
    """Return limits that hold the bins' actual and expected means, and their intervals."""
    return padded(*(numbers(bins, column) for column in ("expected", "actual", "lower", "upper")))


def padded(*values: Any) -> tuple[float, float]:
    """Return limits that hold all the finite values, with a margin."""
    known = np.concatenate([np.ravel(array) for array in values])
    low, high = (float(end(known[np.isfinite(known)])) for end in (np.min, np.max))
    margin = max(0.06 * (high - low), 1e-9 * abs(high)) if high > low else 0.05 * abs(high) or 1
    return low - margin, high + margin
