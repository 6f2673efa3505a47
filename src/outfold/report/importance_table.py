"""The terminal's table of what each predictor adds."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median

from outfold.display.numbers import span
from outfold.display.tables import ReportTable, TableColumn
from outfold.report.digits import Digits
from outfold.report.wording import confidence_level
from outfold.summary.schema import ModelSummary, Summary
from outfold.summary.wording import Direction

MOST_PREDICTORS = 25  # Lines in the terminal or in a plot, so that either fits one screen.


def importance_measure(summary: Summary) -> str:
    """Return what an importance is, as in "error added"."""
    words = Direction.of(summary)
    return f"{words.noun} {'lost' if words.higher_is_better else 'added'}"


def importance_table(summary: Summary, models: Sequence[ModelSummary]) -> Iterator[ReportTable]:
    """Yield the terminal's table of the most important predictors."""
    lines = summary.get("importance", [])
    margins = [
        line["diff_upper"] - line["diff"] for line in lines if line["diff_upper"] and line["diff"]
    ]
    largest = max((abs(line["diff"] or 0) for line in lines), default=0)
    signed = partial(Digits([], largest).for_width(median(margins or [0])), sign="+z")
    columns = [
        TableColumn("predictor", lambda line: line["predictor"], is_text=True, widest=34),
        TableColumn(importance_measure(summary), lambda line: signed(line["diff"])),
        TableColumn(
            f"{100 * confidence_level(summary):g}% interval",
            lambda line: span(line["diff_lower"], line["diff_upper"], signed),
        ),
        TableColumn("without it", lambda line: line["verdict"] or "-", is_text=True),
    ]
    title = f"Importance, from refitting {summary['best']} without each predictor"
    yield ReportTable(lines[:MOST_PREDICTORS], columns, len(lines[MOST_PREDICTORS:]), title)
