"""A learning curve as tables and as a figure."""

from functools import partial
from itertools import cycle, groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from outfold.display.blocks import Block
from outfold.display.numbers import span
from outfold.display.tables import ReportTable, TableColumn
from outfold.report import strokes
from outfold.report.digits import Digits
from outfold.report.strokes import GREY, MODEL_STYLES, Mark, Panel, label
from outfold.report.wording import note_block
from outfold.summary.schema import CurveSummary
from outfold.summary.wording import Direction

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FURTHER_COLOURS = ("#b5484d", "#7a8a2e", "#8a6d4b", "#c667a4", "#3aa0c9", "#555555")


def curve_blocks(curve: CurveSummary) -> list[Block]:
    """Return the errors by size, the bias of each number of folds, and the notes."""
    digits, words = Digits(point["cv"] for point in curve["points"][-2:]), Direction.of(curve)
    columns = [
        TableColumn("model", lambda point: point["model"], is_text=True, widest=28),
        TableColumn("share", lambda point: f"{100 * point['share']:.3g}%"),
        TableColumn("rows", lambda point: f"{point['rows']:,}"),
        TableColumn(f"CV {words.noun}", lambda point: digits(point["cv"])),
        TableColumn(
            f"{100 * curve['level']:g}% interval", lambda p: span(p["lower"], p["upper"], digits)
        ),
        TableColumn("training", lambda point: digits(point["train"])),
    ]
    return [
        Block(f"{words.label} by training size: {curve['loss_title']}; {words.better} is better."),
        Block(table=ReportTable(curve["points"], columns)),
        _bias(curve, digits),
        note_block(curve["notes"]),
    ]


def _bias(curve: CurveSummary, digits: Digits) -> Block:
    """Return how far each number of folds would misstate each model's error on all rows."""
    if not curve["bias"]:
        return Block()
    words, lines = Direction.of(curve), list[dict[Any, str]]()
    for name, of_model in groupby(curve["bias"], lambda line: line["model"]):
        biases = {line["folds"]: line["bias"] and words.sign * line["bias"] for line in of_model}
        lines.append({"model": name} | {k: digits(bias, "+z") for k, bias in biases.items()})
    columns = [TableColumn("model", itemgetter("model"), is_text=True, widest=28)]
    columns += [TableColumn(f"k = {count:,}", itemgetter(count)) for count in biases]
    title = (
        f"By extrapolation, k folds {'understate' if words.higher_is_better else 'overstate'} the "
        f"{words.noun} on all {curve['rows']:,} rows by:"
    )
    return Block(title, table=ReportTable(lines, columns))


def draw_curve(curve: CurveSummary, ax: Any = None) -> "Figure":
    """Return the held-out errors with the best model's interval, and the training errors."""
    from outfold.report.canvas import draw_figure

    noun = Direction.of(curve).noun
    colours = cycle([*(colour for colour, _ in MODEL_STYLES), *_FURTHER_COLOURS])
    names = dict.fromkeys(point["model"] for point in curve["points"])
    marks = {name: Mark(name, next(colours)) for name in names}
    panel = Panel(
        f"Held-out {noun}, with the best model's interval", partial(_draw, curve, marks), 3.2
    )
    legend = [*marks.values(), Mark(f"training {noun}", GREY, "dashes")]
    return draw_figure("The learning curve", [panel], legend, ax)


def _draw(curve: CurveSummary, marks: dict[str, Mark], axes: "Axes") -> None:
    words, points = Direction.of(curve), curve["points"]
    listed = [(p["rows"], p["cv"], p["lower"], p["upper"], p["train"]) for p in points]
    rows, cv, lower, upper, train = np.array(listed, dtype=np.float64).T
    names = np.array([point["model"] for point in points])
    known = np.flatnonzero(np.isfinite(cv))
    is_best = names == names[min(known, key=lambda point: (-rows[point], words.sign * cv[point]))]
    for name, mark in marks.items():
        of_model = names == name
        strokes.series(axes, rows[of_model], cv[of_model], mark)
        axes.plot(rows[of_model], train[of_model], color=mark.colour, linestyle="--", linewidth=1)
    colour = marks[names[is_best][0]].colour
    axes.fill_between(rows[is_best], lower[is_best], upper[is_best], color=colour, alpha=0.12, lw=0)
    # One wild fit at a small size must not flatten the rest.
    shown = strokes.worth_showing(cv, higher_is_better=words.higher_is_better)
    ends = np.array([lower, upper])[:, is_best & shown].ravel()
    reach = np.ptp(strokes.padded(cv[shown], train[shown]))
    ends = np.clip(ends, cv[shown].min() - reach, cv[shown].max() + reach)
    axes.set(ylim=strokes.padded(cv[shown], train[shown], ends), xlabel="training rows")
    axes.set_ylabel(label(curve["loss_title"], 36))
    axes.xaxis.set_major_formatter("{x:,.0f}")
