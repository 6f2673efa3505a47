"""A learning curve as text and as a figure."""

from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from outfold.report.numbers import Digits, span
from outfold.report.table import Column, Shown, Table
from outfold.report.terminal import list_notes
from outfold.report.text import aligned, clip, paragraph, printable
from outfold.study.schema import CurveSummary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render_curve(curve: CurveSummary) -> str:
    """Return the errors by size, and the bias of each number of folds."""
    digits = Digits(point["cv"] for point in curve["points"][-2:])
    columns = [
        Column("model", lambda point: point["model"], is_text=True, widest=28),
        Column("share", lambda point: f"{100 * point['share']:.3g}%"),
        Column("rows", lambda point: f"{point['rows']:,}"),
        Column("CV error", lambda point: digits(point["cv"])),
        Column(
            f"{100 * curve['level']:g}% interval", lambda p: span(p["lower"], p["upper"], digits)
        ),
        Column("training", lambda point: digits(point["train"])),
    ]
    blocks = [
        paragraph(f"Error by training size: {curve['loss_title']}; lower is better."),
        "\n".join(Table(curve["points"], columns).cells(Shown.TERMINAL).lines()),
        "\n".join(_bias_lines(curve, digits)),
        list_notes(curve["notes"]),
    ]
    return "\n\n".join(filter(None, blocks))


def _bias_lines(curve: CurveSummary, digits: Digits) -> list[str]:
    if not curve["bias"]:
        return []
    fold_counts = dict.fromkeys(line["folds"] for line in curve["bias"])
    header = ["model", *(f"k = {count:,}" for count in fold_counts)]
    rows = [
        [clip(name, 28), *(digits(line["bias"], "+") for line in lines)]
        for name, lines in groupby(curve["bias"], lambda line: line["model"])
    ]
    title = f"By extrapolation, k folds overstate the error on all {curve['rows']:,} rows by:"
    return [title, *aligned(header, rows)]


def draw_curve(curve: CurveSummary) -> "Figure":
    """Return the held-out errors with the best model's interval, and the training errors."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes, lines, labels = figure.subplots(), [], []
    known = [point for point in curve["points"] if point["cv"] is not None]
    best = min(known, key=lambda point: (-point["share"], point["cv"]))["model"]
    for name, points in groupby(curve["points"], lambda point: point["model"]):
        listed = [(p["rows"], p["cv"], p["lower"], p["upper"], p["train"]) for p in points]
        rows, cv, lower, upper, train = np.array(listed, dtype=np.float64).T
        lines += axes.plot(rows, cv, marker="o", markersize=4)
        labels.append(printable(clip(name, 40)))
        colour = lines[-1].get_color()
        if name == best:
            axes.fill_between(rows, lower, upper, color=colour, alpha=0.12, linewidth=0)
        axes.plot(rows, train, color=colour, linestyle="--", linewidth=1)
    # One wild fit at a small size must not flatten the rest.
    errors = [point["cv"] for point in curve["points"] if point["cv"] is not None]
    if 0 < (top := 4 * float(np.median(errors))) < axes.get_ylim()[1]:
        shown = [v for p in curve["points"] for v in (p["cv"], p["upper"]) if v and v <= top]
        low = min(v for p in known for v in (p["lower"] or p["cv"], p["train"]) if v is not None)
        margin = (max(shown) - low) / 5 or top / 20
        axes.set_ylim(low - margin, max(shown) + margin)
    for label in axes.legend(lines, labels, frameon=False).get_texts():
        label.set_parse_math(False)
    axes.set_title(
        "Held-out error (solid; interval for the best) and training error (dashed)", loc="left"
    )
    axes.set_ylabel(printable(curve["loss_title"]), parse_math=False)
    axes.set_xlabel("training rows")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    return figure
