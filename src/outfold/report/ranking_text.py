"""The ranked models as text: one table if it fits the width, and otherwise two."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from outfold.report.text import WIDTH, Digits, clip, table
from outfold.study.schema import ModelSummary, Summary

MOST_LINES = 25
_MOST_SECOND_LINES = 10
_LEFT = ("model", "verdict", "method")

Columns = Mapping[str, Callable[[Any], str]]


def fixed(value: float | None, decimals: int = 3) -> str:
    """Return a number with a fixed count of decimals, or a dash for None."""
    return "-" if value is None else f"{value:z,.{decimals}f}"


def span(lower: float | None, upper: float | None, show: Callable[[float], str]) -> str:
    """Return an interval, or a dash if it lacks an end."""
    return "-" if lower is None or upper is None else f"{show(lower)} to {show(upper)}"


def interval_title(summary: Summary) -> str:
    """Return the heading of a column of intervals."""
    interval = summary["interval"]
    return "interval" if interval is None else f"{100 * interval['level']:g}% interval"


def column_table(items: Sequence[Any], columns: Columns, left: Sequence[str] = _LEFT) -> list[str]:
    """Return a table with a line for each item, without the columns that are empty."""
    cells = {title: [cell(item) for item in items] for title, cell in columns.items()}
    cells = {title: own for title, own in cells.items() if set(own) - {"-", ""}}
    at_left = [at for at, title in enumerate(cells) if title in left]
    return table(list(cells), zip(*cells.values(), strict=True), left=at_left)


def fitting_table(models: Sequence[ModelSummary], columns: Columns) -> list[str]:
    """Return the models' table within the width: names are cut first, then columns from the end."""
    kept, room = dict(columns), 34
    while True:
        names = [clip(model["name"], room) for model in models]
        shown = [{**model, "name": name} for model, name in zip(models, names, strict=True)]
        lines = column_table(shown, {"model": lambda model: model["name"], **kept})
        if (excess := len(lines[1]) - WIDTH) <= 0:
            return lines
        if (longest := max(map(len, names))) > 16:
            room = max(longest - excess, 16)
        else:
            kept.popitem()


def error_digits(models: Sequence[ModelSummary]) -> Digits:
    """Return the format of the models' errors: what the surest difference supports.

    It is finer where errors that differ would otherwise look the same.

    >>> error_digits([{"cv": cv, "diff_se": 0.001} for cv in (0.60126, 0.60131)])(0.60126)
    '0.60126'
    """
    digits = Digits(errors := [model["cv"] for model in models])
    finest = min(digits.significant, 6)
    if spreads := [2 * se for model in models if (se := model["diff_se"])]:
        supported = digits.for_width(min(spreads)).significant
        digits.significant = max(min(digits.significant, supported), 4)
    distinct = len({f"{error:.9g}" for error in errors if error is not None})
    while digits.significant < finest and len({*map(digits, errors)} - {"-"}) < distinct:
        digits.significant += 1
    return digits


def ranking(summary: Summary, digits: Digits, *, detail: bool) -> list[list[str]]:
    """Return the tables of the errors, their verdicts and the measures of fit."""
    models = summary["models"][:MOST_LINES]
    coarse = digits.for_width(_half_width(models[0]))
    errors: Columns = {
        "CV error": lambda m: digits(m["cv"]) if m["status"] == "ok" else m["status"],
        interval_title(summary): lambda m: span(m["lower"], m["upper"], coarse),
    }
    if len(summary["models"]) > 1:
        compared = {"difference": lambda m: _difference(m, digits), "verdict": _verdict}
        errors = {**errors, **compared}
    fit: Columns = {
        "fold mean": lambda m: digits(m["cv_fold_mean"]),
        "training": lambda m: digits(m["train"]),
        "A/E": lambda m: fixed(m["actual_over_expected"]),
        "AUC": lambda m: fixed(m["auc"]),
        "Gini": lambda m: fixed(None if m["auc"] is not None else m["gini"]),
    }
    hidden = len(summary["models"]) - len(models)
    more = [f"... and {hidden:,} more, in --json or result.table."] if hidden else []
    whole = column_table(models, {"model": lambda m: clip(m["name"], 34), **errors, **fit})
    if len(whole[1]) <= WIDTH:
        return [whole + more]
    extra: Columns = {"AIC": lambda m: fixed(m["aic"], 1), "method": lambda m: m["method"]}
    second = models if detail else models[:_MOST_SECOND_LINES]
    return [
        fitting_table(models, errors) + more,
        fitting_table(second, fit if detail else {**fit, **extra}),
    ]


def _half_width(model: ModelSummary) -> float | None:
    lower, upper = model["lower"], model["upper"]
    return None if lower is None or upper is None else (upper - lower) / 2


def _verdict(model: ModelSummary) -> str:
    return model["verdict"] or "-"


def _difference(model: ModelSummary, digits: Digits) -> str:
    value, upper = model["diff"], model["diff_upper"]
    if value is None or model["verdict"] in ("best", "baseline"):
        return "-" if value is None else ""
    if upper is None:
        return "0" if model["verdict"] == "same" else digits(value, "+")
    return f"{digits(value, '+')} +/- {digits(upper - value)}"
