"""How the rows were split, and how each model fared in each fold."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.errors import counted
from outfold.report.figures import strokes
from outfold.report.figures.exhibit import BLUE, INK, PALE, Exhibit, Mark, Panel, View, label
from outfold.report.figures.strokes import numbers
from outfold.report.summary_tables import fold_loss_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 20
_MOST_POINTS = 300


def folds(view: View) -> Exhibit | None:
    """Return the picture of the folds, and their balance."""
    if (table := view.tables.get("folds")) is None:
        return None
    first, roles = table.filter(pl.col("repeat") == 1), view.summary["roles"]
    shown = first[np.unique(np.linspace(0, first.height - 1, _MOST_DRAWN).round().astype(int))]
    height = strokes.rows_height(shown.height)
    panels = [Panel("Rows trained on, and held out", partial(_layout, view, shown), height)]
    caption = "Each bar is one fit. "
    if view.rolling:
        caption += f"It trains on earlier values of {roles['time']} and is scored on later ones."
    elif "group" in roles:
        caption += f"All rows of one {roles['group']} stay on the same side of every split."
    else:
        caption += "It is scored only on the rows that it holds out."
    if "mean_response" in table.columns and first.height > 1:
        draw = partial(_balance, view, first, shown)
        panels.append(Panel(f"Held-out {view.response}", draw, height))
    if first.height > 1:
        shares = 100 * numbers(first, "weight") / numbers(first, "weight").sum()
        ends = dict.fromkeys(f"{share:.3g}%" for share in (shares.min(), shares.max()))
        caption += (
            f" A fold holds {' to '.join(ends)} of the held-out {view.weight}. One whose mean "
            "response is far from the others' will have an unusual error under every model."
        )
    if shown.height < table.height:
        among = " of the first repeat" if first.height < table.height else ""
        caption += f" Of {counted(table.height, 'fit')}, {shown.height}{among} are drawn."
    legend = [Mark("trained on", PALE, "area"), Mark("held out", BLUE, "area")]
    return Exhibit("The folds", caption, table, panels, legend)


def _layout(view: View, table: pl.DataFrame, axes: "Axes") -> None:
    for side, colour in (("train", PALE), ("held_out", BLUE)):
        start, stop = numbers(table, f"{side}_from"), numbers(table, f"{side}_to")
        axes.barh(range(table.height), stop - start, 0.68, start, color=colour, ec=colour, lw=0.4)
    strokes.name_rows(axes, table["fold"].to_list())
    strokes.percentages(axes, "x")
    order = label(view.summary["roles"]["time"]) if view.rolling else "fold"
    axes.set(xlim=(0, 1), xlabel=f"rows, in order of {order}")
    axes.grid(visible=False)


def _balance(view: View, table: pl.DataFrame, shown: pl.DataFrame, axes: "Axes") -> None:
    mean = float(np.average(numbers(table, "mean_response"), weights=numbers(table, "weight")))
    means, at = numbers(shown, "mean_response"), np.arange(shown.height)
    axes.hlines(at, mean, means, PALE, linewidth=1.5)
    axes.plot(means, at, "o", color=INK, ms=4.2)
    strokes.rule(axes, x=mean)
    strokes.name_rows(axes, shown["fold"].to_list())
    # A well balanced set of folds should look it.
    axes.set(xlim=strokes.padded(means, 0.85 * mean, 1.15 * mean), xlabel="mean in the fold")


def fold_loss(view: View) -> Exhibit | None:
    """Return the loss in each fold or period."""
    names = [name for name in view.models if view.by_name[name]["status"] == "ok"]
    if (splits := view.tables.get("folds")) is None or splits.height < 2 or not names:
        return None
    table, unit = fold_loss_table(view.summary, names, splits), "period" if view.rolling else "fold"
    panels = [Panel(f"Error in each {unit}", partial(_by_fold, view, table, "loss"))]
    caption = f"Error varies between {unit}s mostly because their rows do."
    if len(names) > 1:
        rivals = table.filter(pl.col("model") != names[0])
        draw = partial(_by_fold, view, rivals, "difference")
        panels.append(Panel(f"Difference from {names[0]}", draw))
        wins = rivals.filter(pl.col("model") == names[1], pl.col("difference") > 0).height
        caption += (
            f" Differences cancel that: a point above zero is a {unit} that {names[0]} won. It "
            f"beat {names[1]} in {wins:,} of {splits.height:,}."
        )
    if splits.height > _MOST_POINTS:
        caption += f" The last {_MOST_POINTS} are drawn."
    return Exhibit(f"Error by {unit}", caption, table, panels, view.marks(table))


def _by_fold(view: View, table: pl.DataFrame, column: str, axes: "Axes") -> None:
    by_model = {name: own.tail(_MOST_POINTS) for name, own in strokes.parts(table, "model").items()}
    for place, (name, own) in enumerate(by_model.items()):
        aside = 0 if view.rolling else 0.15 * (place - (len(by_model) - 1) / 2)
        at = np.arange(own.height) + aside
        strokes.series(axes, at, numbers(own, column), view.mark(name), joined=view.rolling)
    if column == "difference":
        strokes.rule(axes, y=0)
    repeated = view.summary["folds"]["repeats"] > 1
    names = [f"{r}.{fold}" if repeated else fold for r, fold in own["repeat", "fold"].iter_rows()]
    strokes.name_columns(axes, names, most=12)
    along = view.summary["roles"]["time"] if view.rolling else "repeat.fold" if repeated else "fold"
    axes.set(xlabel=label(along), ylabel=label(view.summary["loss_title"], 36))
