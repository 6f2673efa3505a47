"""Each predictor of a finished model, as it was in training and as it is in these rows."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.report import strokes
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.strokes import BLUE, PALE, Mark, Panel, label
from outfold.summary.schema import PredictorShift
from outfold.summary.validation import LARGE_SHIFT, MODERATE_SHIFT

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 12  # Predictors with a panel each.


def _show(view: View) -> Exhibit | None:
    if not (lines := view.summary.get("shift")):
        return None
    table = pl.DataFrame(lines).explode("bands", "then", "now").rename({"bands": "band"})
    panels = [
        Panel(f"{label(line['predictor'])}: index {line['psi']:.2f}", partial(_shares, line))
        for line in lines[:_MOST_DRAWN]
    ]
    caption = (
        f"The share of rows in each band of each predictor, in the data that {lines[0]['model']!r} "
        'was fitted to ("then") and in this data ("now"). The population stability index '
        f"(psi) sums up the change. From {MODERATE_SHIFT:g} a shift is called moderate, and from "
        f"{LARGE_SHIFT:g} large, unless chance could explain it. A shift alone does not make a "
        "model wrong."
    )
    if lines[_MOST_DRAWN:]:
        caption += f" The {_MOST_DRAWN} that moved most are drawn."
    legend = [Mark("then", PALE, "area"), Mark("now", BLUE, "area")]
    return Exhibit("How the predictors have shifted", caption, table.drop("model"), panels, legend)


def _shares(line: PredictorShift, axes: "Axes") -> None:
    positions = np.arange(len(line["bands"]))
    axes.bar(positions - 0.2, line["then"], 0.4, color=PALE)
    axes.bar(positions + 0.2, line["now"], 0.4, color=BLUE)
    strokes.name_columns(axes, line["bands"])
    strokes.percentages(axes, "y")
    axes.set_ylabel("share of rows")


SHIFT = ExhibitKind("shift", "a saved model that has predictors, and kept their shares", _show)
