"""Kaplan-Meier curves of the rows in each group of held-out risk, with the numbers at risk."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.base.arrays import Vector, totals_by
from outfold.data.target import FollowUp
from outfold.metrics.ranking import percentiles
from outfold.report import strokes
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.tabulating import HeldOutRows, Scope, Tabulator
from outfold.report.strokes import BLUE, GREY, ORANGE, Mark, Panel, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GROUPS = {"lowest": BLUE, "low": "#2a9482", "high": ORANGE, "highest": "#b3425a"}
_MOST_MODELS = 2  # They stand side by side.
_STEPS = 20  # Times in the table up to the horizon. The numbers at risk stand under every few.
_MOST_HORIZONS, _MOST_TICKS = 3, 6  # How far the curves go on; and the numbers that fit a panel.
_LINE = 0.075  # The height of a line of numbers, as a share of the curves'.


@dataclass(frozen=True, eq=False)
class _Curves(Tabulator):
    """One model's curves. A time to an event is all in memory, so there is only one piece."""

    model: str

    def sum(self, piece: HeldOutRows) -> pl.DataFrame:
        assert piece.data.target.follow_up is not None
        follow_up, ordering = (
            piece.data.target.follow_up.take(piece.rows),
            piece.ordering(self.model),
        )
        shares = 1 / np.bincount(piece.rows)[piece.rows]  # A row may be held out several times.
        groups = (percentiles(ordering, shares * follow_up.weight) * len(_GROUPS)).astype(np.intp)
        times = np.arange(_STEPS * _MOST_HORIZONS + 1) / _STEPS * follow_up.horizon
        times, frames = times[times <= follow_up.time.max()], []
        for group, name in enumerate(_GROUPS):
            if not len(entries := np.flatnonzero(groups == group)):
                continue
            members = follow_up.take(entries)
            weight, predicted = (
                shares[entries] * members.weight,
                piece.predicted[self.model][entries],
            )
            risk = np.nan if self.model in piece.scores else np.average(predicted, weights=weight)
            curve = _curve(members, shares[entries], times)
            frames.append(
                curve.select(
                    pl.lit(self.model).alias("model"),
                    pl.lit(name).alias("group"),
                    pl.all(),
                    predicted=pl.when(pl.col("time") == follow_up.horizon).then(1 - risk),
                )
            )
        return pl.concat(frames)

    def finish(self, sums: pl.DataFrame) -> pl.DataFrame:
        return sums


def _curve(follow_up: FollowUp, shares: Vector, times: Vector) -> pl.DataFrame:
    """Return, at each time, the rows at risk, the events so far, and the share without one."""
    distinct, places = np.unique(follow_up.time, return_inverse=True)
    weight, event = shares * follow_up.weight, follow_up.event
    at_risk, rows = (np.cumsum(totals_by(places, part)[::-1])[::-1] for part in (weight, shares))
    survival = np.cumprod(np.append(1, 1 - totals_by(places, weight * event) / at_risk))
    events = np.append(0, np.cumsum(totals_by(places, shares * event)))
    passed, remaining = (
        np.searchsorted(distinct, times, side="right"),
        np.searchsorted(distinct, times),
    )
    return pl.DataFrame(
        {
            "time": times,
            "at_risk": np.append(rows, 0)[remaining].round().astype(np.int64),
            "events": events[passed].round().astype(np.int64),
            # A curve is unknown after its last row, unless it has reached zero.
            "survival": np.where(
                (remaining < len(distinct)) | (survival[-1] <= 0), survival[passed], np.nan
            ),
        }
    )


def _tabulate(scope: Scope, sample: HeldOutRows) -> Iterator[Tabulator]:
    if sample.data.target.follow_up is not None and scope.can_bin(sample):
        yield from map(_Curves, scope.varying[:_MOST_MODELS])


def _show(view: View) -> Exhibit | None:
    if (table := view.tables.get("kaplan_meier")) is None:
        return None
    caption = (
        "The rows are sorted into quarters by their held-out risk. Each curve is the share of a "
        "quarter that is still without the event, and its dot is the share that was predicted for "
        "the horizon. Curves far apart mean good discrimination, and dots on their curves good "
        "calibration. The numbers are the rows still at risk."
    )
    draw = partial(_draw, view.summary["roles"]["duration"], view.summary["follow_up"]["at"])
    panels = [
        Panel(name, partial(draw, rows), 3.6)
        for name, rows in strokes.parts(table, "model").items()
    ]
    legend = [
        Mark(f"{name} risk", _GROUPS[name], "line")
        for name in table["group"].unique(maintain_order=True)
    ]
    return Exhibit("Kaplan-Meier curves by risk", caption, table, panels, legend)


def _draw(time: str, horizon: float, table: pl.DataFrame, axes: "Axes") -> None:
    curves, end = strokes.parts(table, "group"), numbers(table, "time").max()
    strides = (_STEPS // 4, _STEPS // 2, _STEPS)
    stride = next(stride for stride in strides if end / horizon * _STEPS < stride * _MOST_TICKS + 1)
    for line, (name, curve) in enumerate(curves.items(), 1):
        times, colour = numbers(curve, "time"), _GROUPS[name]
        axes.plot(times, numbers(curve, "survival"), color=colour, drawstyle="steps-post")
        axes.plot(times, numbers(curve, "predicted"), "o", color=colour)
        for tick, count in zip(times[::stride], curve["at_risk"][::stride], strict=True):
            axes.text(
                tick, -_LINE * line, f"{count:,}", color=colour, size=7, ha="center", va="center"
            )
    strokes.rule(axes, y=0)
    axes.vlines(horizon, 0, 1, GREY, linewidth=0.8, linestyles="dashed")
    axes.set(xticks=times[::stride], yticks=np.linspace(0, 1, 5), xlim=(-0.06 * end, 1.06 * end))
    axes.set(
        ylim=(-_LINE * (len(curves) + 0.8), 1.02),
        xlabel=strokes.label(time),
        ylabel="without the event",
    )
    strokes.percentages(axes, "y")


KAPLAN_MEIER = ExhibitKind(
    "kaplan_meier",
    "a time to an event, 20 held-out rows, and a model whose predictions vary",
    _show,
    _tabulate,
)
