"""What each predictor adds to the best model on held-out rows."""

from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from outfold.report import strokes
from outfold.report.breakdowns import MOST_PREDICTORS, importance_measure
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.strokes import BLUE, GREY, Panel, label, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LIMITS = ("diff_lower", "diff_upper")
_SCHEMA = {
    "predictor": pl.String,
    **dict.fromkeys(("diff", *_LIMITS), pl.Float64),
    "verdict": pl.String,
}


def _show(view: View) -> Exhibit | None:
    if "importance" not in view.summary:
        return None
    table, measure = (
        pl.DataFrame(view.summary["importance"], _SCHEMA),
        importance_measure(view.summary),
    )
    drawn = table.drop_nulls("diff").head(MOST_PREDICTORS)
    caption = (
        f"The {measure} on held-out rows when {view.summary['best']} is refitted and retuned "
        "without one predictor. Two predictors that carry the same information may both seem to "
        "add nothing, so never drop both at once."
    )
    if table["diff_lower"].count():
        caption += (
            f" The {view.level} intervals allow for the number of predictors. In the table, "
            '"worse" means that the model is clearly worse without that one.'
        )
    if table.height > MOST_PREDICTORS:
        caption += f" The {MOST_PREDICTORS} most important are drawn."
    draw, height = (
        partial(_draw, drawn, view.summary["loss_title"]),
        strokes.rows_height(drawn.height),
    )
    panels = [Panel(f"{measure[0].upper()}{measure[1:]} without it", draw, height)]
    return Exhibit("What each predictor adds", caption, table, panels[: drawn.height])


def _draw(table: pl.DataFrame, loss_title: str, axes: "Axes") -> None:
    """Draw each importance with its interval, in grey where that holds zero."""
    colours = [GREY if verdict in ("cannot tell", "same") else BLUE for verdict in table["verdict"]]
    lower, upper = (numbers(table, limit) for limit in _LIMITS)
    axes.hlines(range(table.height), lower, upper, colors=colours)
    axes.scatter(numbers(table, "diff"), range(table.height), s=21, c=colours, zorder=3)
    strokes.rule(axes, x=0)
    strokes.name_rows(axes, table["predictor"].to_list())
    axes.set(xlabel=label(loss_title, 44))


IMPORTANCE = ExhibitKind("importance", "--importance (in Python, importance=True)", _show)
