"""Drawing the effect of two numbers together, such as a longitude and a latitude, as a map."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.base.arrays import Matrix
from outfold.display.numbers import value_label
from outfold.report.strokes import INK, label, numbers, padded

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PIXELS = (180, 140)  # Across and up. They bound the size of a page, which holds the image.


def draw_map(rows: pl.DataFrame, is_ratio: bool, measure: str, axes: "Axes") -> None:
    """Colour each place by its nearest point's ``y``, leaving blank what is far from every row."""
    from matplotlib.colors import Normalize
    from matplotlib.ticker import MaxNLocator

    rows = rows.filter(pl.col("weight") > 0).drop_nulls(["value", "second_value", "y"])
    with np.errstate(all="ignore"):
        values = np.log(numbers(rows, "y")) if is_ratio else numbers(rows, "y")
    rows, values = rows.filter(np.isfinite(values)), values[np.isfinite(values)]
    if not rows.height:
        return
    points = np.column_stack([numbers(rows, "value"), numbers(rows, "second_value")])
    (left, right), (bottom, top) = padded(points[:, 0]), padded(points[:, 1])
    image = _nearest((points - [left, bottom]) / [right - left, top - bottom], values)

    # The palest colour is the mean, since the reference may lie at one end.
    centre = float(np.average(values, weights=numbers(rows, "weight")))
    reach = float(np.quantile(np.abs(values - centre), 0.995)) or 1.0
    drawn = axes.imshow(
        image,
        "RdYlBu_r",
        Normalize(centre - reach, centre + reach),
        aspect="auto",
        interpolation="none",
        origin="lower",
        extent=(left, right, bottom, top),
    )
    reference = points[rows["reference"].to_numpy()]
    axes.plot(reference[:, 0], reference[:, 1], "o", color=INK, mfc="white", ms=4.8)
    axes.grid(visible=False)
    axes.set(xlabel=label(rows["column"][0], 40), ylabel=label(rows["second_column"][0], 40))

    bar = axes.figure.colorbar(drawn, cax=axes.inset_axes((1.03, 0.05, 0.035, 0.9)))
    ends = np.array([centre - reach, centre + reach])
    low, high = np.exp(ends) if is_ratio else ends
    ticks = [tick for tick in MaxNLocator(6).tick_values(low, high) if low <= tick <= high]
    bar.set_ticks(list(np.log(ticks)) if is_ratio else ticks, labels=[*map(value_label, ticks)])
    bar.ax.tick_params(labelsize=8, length=2, color="#b6bec8", labelcolor="#4a5563")
    bar.ax.spines["outline"].set_visible(False)
    bar.set_label(measure)


def _nearest(points: Matrix, values: Matrix) -> Matrix:
    """Return an image of the unit square, with the value of the point nearest to each pixel."""
    from scipy.spatial import KDTree

    gaps = KDTree(points).query(points, 2)[0][:, 1] if len(points) > 1 else np.ones(1)
    reach = np.full(2, max(1.2 * float(np.quantile(gaps, 0.9)), 0.025))
    for axis, column in enumerate(points.T):  # A column of few values must leave no stripes.
        if len(steps := np.diff(np.unique(column))):
            reach[axis] = max(reach[axis], 0.72 * float(np.median(steps)))
    across, up = ((np.arange(count) + 0.5) / count for count in _PIXELS)
    pixels = np.stack(np.meshgrid(across, up), axis=-1)
    distance, nearest = KDTree(points / reach).query(pixels / reach)
    return np.where(distance <= 1, values[nearest], np.nan)
