"""Drawing one profile: as a curve, as steps, as levels or as a map."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from outfold.base.arrays import Vector, totals_by
from outfold.display.numbers import value_label
from outfold.final.profiles import fold_columns, on_link
from outfold.report import strokes
from outfold.report.exhibits.effect_map import draw_map
from outfold.report.exhibits.effect_profile import LINE_COLOURS, Profile
from outfold.report.strokes import GREY, INK, PALE, Panel, label, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FOLD_COLOUR = "#aab3bf"
_EXTREMES = 7  # Of very many levels, so many of the highest are named, and of the lowest.
_BARS, _POOLS = 36, 22  # The bars of weight, and the dots of experience, across one panel.
_BAR_SHARE = 0.2  # The room for those bars, as a share of the room for the values.
_RANKED_POINTS = 300  # Bounds the size of a page.
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def panels_of(profile: Profile, prefix: str) -> list[Panel]:
    """Return a profile's panels, whose titles start with the prefix."""
    title, count = prefix + profile["term"], profile.rows.height
    lines = profile.rows["line"].n_unique()
    if lines > len(LINE_COLOURS) and profile.form in ("curve", "named"):
        title += f" ({len(LINE_COLOURS)} of {lines:,} lines)"
    if profile.form == "curve":
        return [Panel(title, partial(_curve, profile))]
    if profile.form == "named":
        rows_needed = profile.rows["level"].n_unique() * (1 + 0.4 * (len(profile.lines()) - 1))
        legend_height = 0.3 if lines > 1 else 0
        height = strokes.rows_height(round(rows_needed)) + legend_height
        return [Panel(title, partial(_named, profile), height)]
    tall = strokes.rows_height(2 * _EXTREMES)
    if profile.form == "map":
        text, _, rows = max(profile.lines(), key=lambda line: float(line[2]["weight"].sum()))
        draw = partial(draw_map, rows, profile.is_ratio, profile.quantity)
        return [
            Panel(title + (f", at {text}" if text else ""), draw, tall),
            Panel(f"{title}: its {count:,} points, ranked", partial(_ranked, profile), tall),
        ]
    return [
        Panel(f"{title}: all {count:,}, ranked", partial(_ranked, profile), tall),
        Panel(f"{title}: the highest and lowest", partial(_named, _extremes(profile)), tall),
    ]


def _extremes(profile: Profile) -> Profile:
    """Return the profile with only its highest and lowest levels."""
    line = pl.when(pl.col("line") != "").then(", " + pl.col("line")).otherwise(pl.lit(""))
    rows = profile.rows.filter(pl.col("weight") > 0, pl.col("y").is_not_null())
    rows = rows.with_columns(level=pl.col("level") + line, line=pl.lit("")).sort(
        "y", descending=True
    )
    if rows.height > 2 * _EXTREMES:
        rows = pl.concat([rows.head(_EXTREMES), rows.tail(_EXTREMES)])
    return Profile(rows, profile.mark, profile.is_ratio)


def _folds(rows: pl.DataFrame) -> np.ndarray:
    """Return a column of values for each fold."""
    kept = [name for name in fold_columns(rows) if rows[name].count()]
    return rows[kept].to_numpy() if kept else np.empty((rows.height, 0))


def _limits(
    profile: Profile,
    rows: pl.DataFrame,
    experience: Sequence[Vector],
    overlays: Sequence[Vector] = (),
) -> tuple[float, float]:
    """Return limits that hold the values. A wild interval or experience must not flatten them."""
    y = profile.to_axis(np.concatenate([numbers(rows, "y"), [float(profile.is_ratio)], *overlays]))
    y, seen = y[np.isfinite(y)], profile.to_axis(np.concatenate(experience))
    ends = [profile.to_axis(numbers(rows, end)) for end in ("lower", "upper")]
    widths = np.nan_to_num(ends[1] - ends[0], posinf=0)
    beyond = np.abs(seen - np.clip(seen, y.min(), y.max()))
    usual = 1.5 * np.quantile(np.append(beyond[np.isfinite(beyond)], 0), 0.8)
    reach = max(0.5 * float(np.ptp(y)), float(np.median(widths)), float(usual))
    rest = np.concatenate([*ends, profile.to_axis(_folds(rows).ravel()), seen])
    if reach:
        rest = np.clip(rest, y.min() - reach, y.max() + reach)
    return profile.from_axis(*strokes.padded(y, rest))


def _dots(
    profile: Profile,
    axes: "Axes",
    places: Vector,
    values: Vector,
    limits: tuple[float, float],
    colour: str,
    *,
    upright: bool = True,
) -> None:
    """Draw the experience. What lies off the scale is an arrowhead at its end."""
    low, high = profile.to_axis(limits)
    low, high = profile.from_axis(low + 0.02 * (high - low), high - 0.02 * (high - low))
    sides = (values < low, (values >= low) & (values <= high), values > high)
    for shape, among in zip("vo^" if upright else "<o>", sides, strict=True):
        point = places[among], np.clip(values[among], low, high)
        x, y = point if upright else point[::-1]
        if among.any():
            axes.plot(x, y, shape, color=colour, ms=2.4 if shape == "o" else 3.2, zorder=5)


def _scale_values(
    profile: Profile, axes: "Axes", side: Literal["x", "y"], limits: tuple[float, float]
) -> None:
    """Scale the ``x`` or ``y`` axis to the limits, with room before them for the bars."""
    axis, (low, high) = getattr(axes, f"{side}axis"), profile.to_axis(limits)
    with_room = profile.from_axis(low - (high - low) * _BAR_SHARE, high)
    if profile.is_logarithmic:
        axes.autoscale(False, side)  # A margin beyond a huge ratio would overflow.
        axes.set(**{f"{side}scale": "log"})
        axes.minorticks_off()
        axis.set_major_formatter(lambda ratio, _: _ratio_label(ratio))
    axes.set(**{f"{side}lim": with_room})
    ticks = _ratio_ticks(*limits) if profile.is_logarithmic else axis.get_ticklocs()
    axis.set_ticks([tick for tick in ticks if limits[0] <= tick <= limits[1]])


def _ratio_label(ratio: float) -> str:
    """Return a tick's ratio, as a power of ten if it would be long.

    >>> _ratio_label(0.05), _ratio_label(1e-14), _ratio_label(1e60)
    ('0.05', '10⁻¹⁴', '10⁶⁰')
    """
    if 1e-4 <= ratio < 1e6:
        return value_label(ratio)
    digit, _, power = f"{ratio:.0e}".partition("e")
    return f"{'' if digit == '1' else f'{digit}·'}10{str(int(power)).translate(_SUPERSCRIPTS)}"


def _ratio_ticks(low: float, high: float) -> Vector:
    """Return round ratios, 1 among them, that reach across the limits of a log axis."""
    powers = np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    if high < 300 * low:
        return np.outer(10**powers, [1, 2, 5]).ravel()
    step = next(step for step in (1, 2, 5, 10, 20, 50) if len(powers) < 8 * step)
    return np.asarray(10 ** powers[powers % step == 0])


def _finish_values(profile: Profile, axes: "Axes", limits: tuple[float, float]) -> None:
    _scale_values(profile, axes, "y", limits)
    axes.set_ylabel(profile.measure("\n"))
    strokes.rule(axes, y=float(profile.is_ratio))


def _bars(axes: "Axes", edges: Vector, weight: Vector) -> None:
    heights = 0.9 * _BAR_SHARE / (1 + _BAR_SHARE) * weight / (weight.max() or 1)
    along = axes.get_xaxis_transform()
    axes.stairs(heights, edges, fill=True, color=PALE, transform=along, zorder=0.8, linewidth=0)


def _pooled(profile: Profile, rows: pl.DataFrame, x: Vector, pools: Any) -> tuple[Vector, Vector]:
    """Return the place and the experience of each pool of neighbouring rows."""
    y, weight = numbers(rows, "y"), numbers(rows, "weight")
    actual, expected = numbers(rows, "actual"), numbers(rows, "expected")
    known = (weight > 0) & np.isfinite(y + actual + expected)
    with np.errstate(all="ignore"):
        totals = totals_by(pools[known], weight[known])
        position, mean, actual, expected = (
            totals_by(pools[known], (weight * values)[known]) / totals
            for values in (x, y, actual, expected)
        )
        misfit = on_link(profile["scale"], actual) - on_link(profile["scale"], expected)
        return position, mean * np.exp(misfit) if profile.is_ratio else mean + misfit


def _pools(position: Vector, weight: Vector) -> Any:
    """Return a pool for each row: narrow where rows are many, and never very wide."""
    if len(position) <= _POOLS:
        return np.arange(len(position))
    shares = (np.cumsum(weight) - weight / 2) / (weight.sum() or 1)
    along = (position - position[0]) / (np.ptp(position) or 1)
    return ((0.7 * shares + 0.3 * along) * (_POOLS - 1e-9)).astype(np.intp)


def _curve(profile: Profile, axes: "Axes") -> None:
    """Draw the effects along a number or ordered levels, over their weight and experience."""
    is_named = profile.rows["value"].count() == 0
    names = profile.rows["level"].unique(maintain_order=True).to_list()

    def placed(rows: pl.DataFrame) -> pl.DataFrame:
        rank = pl.col("level").replace_strict(names, range(len(names)), default=None)
        return rows.with_columns(x=rank if is_named else "value").drop_nulls("x")

    all_rows = placed(profile.rows)
    is_log = _is_skewed(profile, all_rows)
    forward = np.log if is_log else np.asarray
    _exposure_along(axes, all_rows, is_log)
    lines = [(text, colour, placed(rows)) for text, colour, rows in profile.lines()]
    reference, pooled, laid_over = all_rows.filter("reference"), [], []
    for _, colour, rows in lines:
        x = numbers(rows, "x")
        _trace(profile, axes, rows, colour, FOLD_COLOUR if len(lines) == 1 else colour)
        pooled.append(_pooled(profile, rows, x, _pools(forward(x), numbers(rows, "weight"))))
    for overlay in profile.overlays:
        x, y = (numbers(placed(overlay.rows), name) for name in ("x", "y"))
        if reference.height and len(x):
            laid_over.append(profile.against(y, float(np.interp(reference["x"][0], x, y))))
            axes.plot(x, laid_over[-1], color=overlay.mark.colour, lw=1, linestyle=(0, (4, 1.5)))
    _hollow(axes, numbers(reference, "x"), numbers(reference, "y"), profile.mark.colour)
    shown = pl.concat([rows for _, _, rows in lines])
    limits = _limits(profile, shown, [experience for _, experience in pooled], laid_over)
    for (_, colour, _), (places, experience) in zip(lines, pooled, strict=True):
        _dots(profile, axes, places, experience, limits, INK if len(lines) == 1 else colour)
    _finish_values(profile, axes, limits)
    _label_curve(profile, axes, is_log)
    if is_named:
        strokes.name_columns(axes, names)
    _legend(axes, lines)


def _is_skewed(profile: Profile, rows: pl.DataFrame) -> bool:
    """Return whether most rows would be squeezed against the left edge."""
    x, weight = numbers(rows.sort("x"), "x"), np.cumsum(numbers(rows.sort("x"), "weight"))
    median = x[np.searchsorted(weight, weight[-1] / 2)]
    return bool(x[0] > 0 and x[-1] > 20 * median and not profile.shape.is_in_time)


def _exposure_along(axes: "Axes", rows: pl.DataFrame, is_log: bool) -> None:
    """Draw the weight in bars of one width. A band's is spread evenly over it."""
    summed = rows.group_by("x").agg(pl.col("weight").sum(), pl.col("above", "up_to").first())
    x, weight, above, up_to = (numbers(summed.sort("x"), name) for name in summed.columns)
    forward, back = (np.log, np.exp) if is_log else (np.asarray, np.asarray)
    if np.isnan(up_to).any():
        middles = (x[1:] + x[:-1]) / 2
        ends = np.concatenate([x[:1], middles, x[-1:]])
        if len(x) > 1 and not is_log:
            ends[[0, -1]] = 2 * x[0] - middles[0], 2 * x[-1] - middles[-1]
    else:
        ends = np.append(above[0], up_to)
    if len(x) > 1 and np.ptp(np.diff(ends)) < 1e-9 * np.ptp(ends) and not is_log:
        _bars(axes, ends, weight)
        return
    edges = np.linspace(forward(ends[0]), forward(ends[-1]), _BARS + 1)
    below = np.interp(edges, forward(ends), np.append(0, np.cumsum(weight)))
    _bars(axes, back(edges), np.diff(np.append(0, below[1:])))


def _trace(profile: Profile, axes: "Axes", rows: pl.DataFrame, colour: str, behind: str) -> None:
    """Draw one line, over its interval and its folds."""
    x, y, lower, upper = (numbers(rows, name) for name in ("x", "y", "lower", "upper"))
    folds = _folds(rows)
    if profile.shape.is_levels:
        axes.plot(x, folds, "_", color=behind, ms=3, mew=0.5, alpha=0.6)
        axes.vlines(x, lower, upper, colour, linewidth=0.8, alpha=0.6)
        axes.plot(x, y, "o", color=colour, ms=3)
        return
    if profile.shape.is_stepped:
        inner = numbers(rows, "up_to")[:-1] if rows["up_to"].count() else (x[1:] + x[:-1]) / 2
        x = np.concatenate([x[:1], inner.repeat(2), x[-1:]])
        y, lower, upper, folds = (values.repeat(2, axis=0) for values in (y, lower, upper, folds))
    axes.fill_between(x, lower, upper, color=colour, alpha=0.14, linewidth=0)
    axes.plot(x, folds, color=behind, linewidth=0.5, alpha=0.8 if behind == FOLD_COLOUR else 0.25)
    axes.plot(x, y, color=colour, linewidth=1.5)


def _label_curve(profile: Profile, axes: "Axes", is_log: bool) -> None:
    text = label(profile["column"], 40)
    gaps = profile.rows.filter(pl.col("value").is_null(), pl.col("y").is_not_null())
    if gaps.height == 1 and profile.rows["value"].count():
        text += f" ({profile.quantity} if missing: {value_label(gaps['y'][0], digits=3)})"
    axes.set_xlabel(text)
    if is_log:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(lambda value, _: value_label(value))
        axes.minorticks_off()
    elif profile.shape.is_in_time:
        dates: Any = import_module("matplotlib.dates")
        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def _hollow(axes: "Axes", x: Vector, y: Vector, colour: str) -> None:
    """Mark the reference with a hollow point."""
    axes.plot(x, y, "o", color=colour, mfc="white", ms=5.4, zorder=4)


def _legend(axes: "Axes", lines: list[tuple[str, str, pl.DataFrame]]) -> None:
    """Name the lines above the panel, if there are several."""
    if len(lines) < 2:
        return
    handles = [axes.plot([], [], color=colour)[0] for _, colour, _ in lines]
    texts = [text for text, _, _ in lines]
    if max(map(len, texts)) > 24 and "by_levels" in lines[0][2].columns:
        texts = [rows["by_levels"][0] or text for text, _, rows in lines]  # The title has the rest.
    across = 3 if max(map(len, texts)) < 14 else 2
    legend = axes.legend(
        handles,
        ["?"] * len(lines),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=across,
        fontsize=7,
        handlelength=1,
        borderpad=0,
        borderaxespad=0.2,
        columnspacing=1,
    )
    # Set afterwards, since a legend drops a label that starts with an underscore.
    for shown, text in zip(legend.get_texts(), texts, strict=True):
        shown.set_text(label(text, 24))
    axes.set_title(axes.get_title("left"), pad=6 + 11 * -(-len(lines) // across))


def _named(profile: Profile, axes: "Axes") -> None:
    """Draw a row for each level, with its effect, interval, weight and experience."""
    names = profile.rows["level"].unique(maintain_order=True).to_list()
    row_of, lines = {name: row for row, name in enumerate(names)}, profile.lines()

    def places(rows: pl.DataFrame) -> Vector:
        return np.array([row_of.get(name, np.nan) for name in rows["level"]], dtype=np.float64)

    weight = totals_by(places(profile.rows).astype(np.intp), numbers(profile.rows, "weight"))
    widths = 0.9 * _BAR_SHARE / (1 + _BAR_SHARE) * weight / weight.max()
    across = axes.get_yaxis_transform()
    axes.barh(range(len(names)), widths, 0.7, color=PALE, transform=across, zorder=0.8)
    reference, laid_over = profile.rows.filter("reference")["level"].to_list(), []
    for overlay in profile.overlays:
        if (shared := overlay.rows.filter(pl.col("level").is_in(reference))["y"]).count():
            laid_over.append(profile.against(numbers(overlay.rows, "y"), shared[0]))
            heights = places(overlay.rows) - 0.27
            axes.plot(laid_over[-1], heights, overlay.mark.shape, color=overlay.mark.colour, ms=3)
    shown, is_single = pl.concat([rows for _, _, rows in lines]), len(lines) == 1
    limits = _limits(profile, shown, [numbers(shown, "experience")], laid_over)
    for number, (_, colour, rows) in enumerate(lines):
        heights, y = places(rows) + 0.7 * ((number + 0.5) / len(lines) - 0.5), numbers(rows, "y")
        axes.plot(_folds(rows), heights, "|", color=FOLD_COLOUR, ms=7 if is_single else 4, mew=0.6)
        axes.hlines(heights, numbers(rows, "lower"), numbers(rows, "upper"), colour)
        axes.plot(y, heights, profile.mark.shape, color=colour, ms=3.8)
        is_reference = rows["reference"].to_numpy()
        _hollow(axes, y[is_reference], heights[is_reference], colour)
        experience = numbers(rows, "experience")
        _dots(profile, axes, heights + 0.27 * is_single, experience, limits, INK, upright=False)
    strokes.rule(axes, x=float(profile.is_ratio))
    strokes.name_rows(axes, names)
    axes.locator_params(axis="x", nbins=6)
    _scale_values(profile, axes, "x", limits)
    axes.set_xlabel(profile.measure())
    if is_single:
        for row, value in enumerate(numbers(profile.rows, "y").tolist()):
            text = f"{value:.3f}" if profile.is_ratio and 0.01 < value < 1e3 else f"{value:z.4g}"
            axes.text(1.02, row, text, transform=across, va="center", color=GREY, size=8)
    _legend(axes, lines)


def _ranked(profile: Profile, axes: "Axes") -> None:
    """Draw the points from the lowest to the highest; of very many, evenly spaced ones."""
    rows = profile.rows.filter(pl.col("weight") > 0, pl.col("y").is_not_null()).sort("y")
    rank, weight = np.arange(1.0, rows.height + 1), numbers(rows, "weight")
    edges = np.unique(np.linspace(0, rows.height, _BARS + 1).round())
    _bars(axes, edges + 0.5, np.add.reduceat(weight, edges[:-1].astype(np.intp)) / np.diff(edges))
    spaced = np.unique(np.linspace(0, rows.height - 1, _RANKED_POINTS).round().astype(np.intp))
    drawn, colour = rows[spaced], profile.mark.colour
    lower, upper = numbers(drawn, "lower"), numbers(drawn, "upper")
    axes.fill_between(rank[spaced], lower, upper, color=colour, alpha=0.16, linewidth=0, step="mid")
    few = slice(None, None, 4)
    axes.plot(rank[spaced][few], _folds(drawn)[few], color=FOLD_COLOUR, linewidth=0.35, alpha=0.7)
    axes.plot(rank[spaced], numbers(drawn, "y"), color=colour, linewidth=1.5)
    positions, experience = _pooled(profile, rows, rank, _pools(rank, weight))
    limits = _limits(profile, drawn, [experience])
    _dots(profile, axes, positions, experience, limits, INK)
    is_reference = rows["reference"].to_numpy()
    _hollow(axes, rank[is_reference], numbers(rows, "y")[is_reference], colour)
    _finish_values(profile, axes, limits)
    axes.set_xlabel("rank")
