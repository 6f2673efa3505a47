"""How the rows were split, and how each model fared in each fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.base.arrays import Matrix, totals_by
from outfold.base.errors import counted
from outfold.report import strokes
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.tabulating import MOST_SPLITS, HeldOutRows, Scope, Tabulator
from outfold.report.strokes import BLUE, INK, PALE, Mark, Panel, label, numbers
from outfold.report.wording import has_training, is_finished
from outfold.summary.wording import model_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 20  # Folds down one panel.
_MOST_POINTS = 300  # Folds along one panel.


@dataclass(frozen=True, eq=False)
class _Splits(Tabulator):
    """A line for each split: its sizes, its mean response, and where to draw its bars."""

    scope: Scope

    def sum(self, piece: HeldOutRows) -> Matrix:
        """Return each split's entries, weight and weighted response, with shape (3, splits)."""
        weight = piece.data.weight[piece.rows]
        summed = (np.ones(len(weight)), weight, weight * piece.observed)
        splits = self.scope.outline.splits
        return np.array([totals_by(piece.splits, values, splits) for values in summed])

    def finish(self, sums: Matrix) -> pl.DataFrame:
        outline, summary = self.scope.outline, self.scope.summary
        rows, count = summary["rows"], summary["folds"]["count"]
        held_out, weight, response = sums[0].astype(np.int64), sums[1], sums[2]
        repeat, fold = np.divmod(np.arange(outline.splits), count)
        zeros = np.zeros_like(held_out)
        if outline.train_rows is None:
            train, stop = rows - held_out, np.cumsum(held_out) - repeat * rows
            spans = np.array([zeros, zeros + rows, stop - held_out, stop])
        else:
            train = outline.train_rows.astype(np.int64)
            spans = np.array([zeros, train, train, train + held_out])
        if outline.resampled:  # Rows that were drawn twice take no more room.
            spans = np.array([zeros, rows - held_out, rows - held_out, zeros + rows])
        if outline.spans is not None:
            spans = outline.spans.T
        names = outline.fold_names or [str(number + 1) for number in range(count)]
        columns = {
            "repeat": repeat + 1,
            "fold": [names[number] for number in fold],
            "start": [(outline.fold_starts or names)[number] for number in fold],
            "train_rows": train,
            "held_out_rows": held_out,
            "weight": weight,
        }
        if self.scope.kind.predicts_one_number:
            with np.errstate(all="ignore"):
                columns["mean_response"] = response / weight
        ends = ("train_from", "train_to", "held_out_from", "held_out_to")
        return pl.DataFrame(columns | dict(zip(ends, spans / rows, strict=True)))


def _tabulate(scope: Scope, sample: HeldOutRows) -> Iterator[Tabulator]:
    splits = scope.outline.splits
    if splits <= MOST_SPLITS and splits < scope.summary["rows"] * scope.repeats:
        yield _Splits(scope)


def _folds(view: View) -> Exhibit | None:
    """Return the picture of the folds, and their balance."""
    if (table := view.tables.get("folds")) is None or not has_training(view.summary):
        return None
    first, roles = table.filter(pl.col("repeat") == 1), view.summary["roles"]
    shown = first[np.unique(np.linspace(0, first.height - 1, _MOST_DRAWN).round().astype(int))]
    height = strokes.rows_height(shown.height)
    panels = [Panel("Rows trained on, and held out", partial(_layout, view, shown), height)]
    caption = "Each bar is one fit. "
    if view.rolling:
        caption += f"It trains on earlier values of {roles['time']} and is scored on later ones."
    elif view.resampled:
        drawn = f"values of {roles['group']}" if "group" in roles else "rows"
        caption += f"It trains on {drawn} drawn with replacement, and is scored on those left out."
    elif "group" in roles:
        caption += f"All rows of one {roles['group']} stay on the same side of every split."
    else:
        caption += "It is scored only on the rows that it holds out."
    if finished := [model for model in view.summary["models"] if is_finished(model)]:
        caption += f" No bar trains {model_names(finished, view.summary, 'or')}."
    if "mean_response" in table.columns and first.height > 1:
        draw = partial(_balance, view, first, shown)
        panels.append(Panel(f"Held-out {view.response}", draw, height))
    if first.height > 1 and not view.resampled:
        shares = 100 * numbers(first, "weight") / numbers(first, "weight").sum()
        ends = dict.fromkeys(f"{share:.3g}%" for share in (shares.min(), shares.max()))
        caption += (
            f" A fold holds {' to '.join(ends)} of the held-out {view.weight}. A fold with an "
            "unusual mean response may look unusual under every model."
        )
    if shown.height < table.height:
        among = " of the first repeat" if first.height < table.height else ""
        caption += f" Of {counted(table.height, 'fit')}, {shown.height}{among} are drawn."
    legend = [Mark("trained on", PALE, "area"), Mark("held out", BLUE, "area")]
    return Exhibit("The folds", caption, table.drop("start"), panels, legend)


def _layout(view: View, table: pl.DataFrame, axes: "Axes") -> None:
    """Draw a bar for each split, with the rows that it trains on and holds out."""
    for side, colour in (("train", PALE), ("held_out", BLUE)):
        start, stop = numbers(table, f"{side}_from"), numbers(table, f"{side}_to")
        axes.barh(range(table.height), stop - start, 0.68, start, color=colour, ec=colour, lw=0.4)
    strokes.name_rows(axes, table["fold"].to_list())
    strokes.percentages(axes, "x")
    order = label(view.summary["roles"]["time"]) if view.rolling else "fold"
    axes.set(xlim=(0, 1), xlabel="rows" if view.resampled else f"rows, in order of {order}")
    axes.grid(visible=False)


def _balance(view: View, table: pl.DataFrame, shown: pl.DataFrame, axes: "Axes") -> None:
    """Draw each ``shown`` fold's mean response, against that of all the folds."""
    mean = float(np.average(numbers(table, "mean_response"), weights=numbers(table, "weight")))
    means, heights = numbers(shown, "mean_response"), np.arange(shown.height)
    axes.hlines(heights, mean, means, PALE, linewidth=1.5)
    axes.plot(means, heights, "o", color=INK, ms=4.2)
    strokes.rule(axes, x=mean)
    strokes.name_rows(axes, shown["fold"].to_list())
    # A well balanced set of folds should look it.
    axes.set(xlim=strokes.padded(means, 0.85 * mean, 1.15 * mean), xlabel="mean in the fold")


def _fold_loss(view: View) -> Exhibit | None:
    """Return the loss in each fold or period."""
    names = [name for name in view.models if view.by_name[name]["status"] != "failed"]
    if (splits := view.tables.get("folds")) is None or splits.height < 2 or not names:
        return None
    table, words = _losses_by_fold(view, names, splits), view.words
    draw = partial(_by_fold, view, splits.tail(_MOST_POINTS))
    unit = "period" if view.rolling else "resample" if view.resampled else "fold"
    panels = [Panel(f"{words.heading} in each {unit}", partial(draw, table, "loss"))]
    caption = (
        f"{words.heading} varies between {unit}s mostly because some rows are harder to predict."
    )
    if any(view.by_name[name]["status"] == "infinite" for name in names):
        caption += f" A {unit} in which a model's {words.noun} is infinite has no point for it."
    if len(names) > 1:
        rivals = table.filter(pl.col("model") != names[0])
        panels.append(Panel(f"Difference from {names[0]}", partial(draw, rivals, "difference")))
        wins = rivals.filter(
            pl.col("model") == names[1], words.sign * pl.col("difference") > 0
        ).height
        caption += (
            " Differences between models remove that: a point "
            f"{('below' if words.higher_is_better else 'above')} zero is a {unit} that "
            f"{names[0]!r} won. It beat {names[1]!r} in {wins:,} of {splits.height:,}."
        )
    if splits.height > _MOST_POINTS:
        caption += f" The last {_MOST_POINTS} are drawn."
    return Exhibit(f"{words.heading} by {unit}", caption, table, panels, view.marks(table))


def _losses_by_fold(view: View, names: Sequence[str], splits: pl.DataFrame) -> pl.DataFrame:
    """Return each model's loss in each fold, and its difference from the first model's."""
    losses = [pl.Series(view.by_name[name]["fold_losses"], dtype=pl.Float64) for name in names]
    return pl.concat(
        splits.select(
            pl.lit(name).alias("model"), "repeat", "fold", loss=loss, difference=loss - losses[0]
        )
        for name, loss in zip(names, losses, strict=True)
    )


def _by_fold(
    view: View, splits: pl.DataFrame, table: pl.DataFrame, column: str, axes: "Axes"
) -> None:
    by_model = {
        name: rows.tail(_MOST_POINTS) for name, rows in strokes.parts(table, "model").items()
    }
    for order, (name, rows) in enumerate(by_model.items()):
        aside = 0 if view.rolling else 0.15 * (order - (len(by_model) - 1) / 2)
        positions = np.arange(rows.height) + aside
        strokes.series(axes, positions, numbers(rows, column), view.mark(name), joined=view.rolling)
    if column == "difference":
        strokes.rule(axes, y=0)
    repeated = view.summary["folds"]["repeats"] > 1
    names = [f"{r}.{fold}" if repeated else fold for r, fold in rows["repeat", "fold"].iter_rows()]
    starts = splits["start"].to_list() if view.rolling else names
    strokes.name_columns(axes, starts, most=12)
    along = "repeat.fold" if repeated else "resample" if view.resampled else "fold"
    if view.rolling:
        along = view.summary["roles"]["time"] + (", at the start" if starts != names else "")
    axes.set(xlabel=label(along, 44), ylabel=label(view.summary["loss_title"], 36))


FOLDS = ExhibitKind(
    "folds",
    "at most 2,000 folds, of more than one row",
    _folds,
    _tabulate,
    tables_follow_models=False,
)
FOLD_LOSS = ExhibitKind(
    "fold_loss",
    "from 2 to 2,000 folds, of more than one row",
    _fold_loss,
    tables_follow_models=False,
)
