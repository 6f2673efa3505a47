"""The tables of a result, each described once for the terminal, the page and the workbook.

A new measure of the models is one ``Column`` in ``measures``. A new table is one function, and
its line in ``_FURTHER_TABLES``.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from outfold.report.numbers import Digits, error_digits, fixed, interval_digits, significant, span
from outfold.report.selection import outside_sweeps
from outfold.report.table import Column, Shown, Table, to_frame
from outfold.study.schema import CoefficientSummary, ModelSummary, NestedTest, Summary

_MOST_TESTS, _MOST_COEFFICIENTS, _MOST_LINEAR_MODELS = 25, 80, 5
_MODEL = Column("model", lambda model: model["name"], is_text=True, widest=34)
_TERMINAL, _SPARE, _DETAIL, _PAGE = Shown.TERMINAL, Shown.SPARE, Shown.DETAIL, Shown.PAGE

Models = Sequence[ModelSummary]


def model_frame(summary: Summary) -> pl.DataFrame:
    """Return a line for each model, best first, with all its single values."""
    models: list[Any] = summary["models"]
    nested = {"approximation"}
    for model in models:
        nested |= {key for key, value in model.items() if isinstance(value, list | dict)}
    keys = [key for key in models[0] if key not in nested]
    return to_frame({key: model[key] for key in keys} for model in models)


def ranking(summary: Summary, models: Models) -> Table:
    """Return the errors, differences and verdicts. The terminal's columns are the narrower."""
    digits, interval = error_digits(models), _interval_title(summary)
    shared_digits = interval_digits(models[0], digits)
    columns = [
        _MODEL,
        Column("verdict", _verdict_or_status, _PAGE, is_text=True),
        Column("CV error", lambda model: digits(model["cv"]), _PAGE),
        Column("CV error", partial(_error_or_status, digits), _TERMINAL),
        Column(interval, partial(error_interval, digits), _PAGE),
        Column(interval, lambda m: span(m["lower"], m["upper"], shared_digits), _TERMINAL),
    ]
    if len(summary["models"]) > 1:
        columns += [
            Column("difference", partial(_difference, digits), _PAGE),
            Column(f"its {interval}", partial(_difference_interval, digits), _PAGE),
            Column("difference", partial(_difference_and_margin, digits), _TERMINAL),
            Column("verdict", lambda model: model["verdict"] or "-", _TERMINAL, is_text=True),
        ]
    return Table(models, columns, hidden=len(summary["models"]) - len(models))


def measures(models: Models) -> Table:
    """Return the other measures of each model's fit."""
    digits, usual = error_digits(models), _TERMINAL | _PAGE
    in_best_set = {True: "in", False: "out", None: "-"}
    columns = [
        _MODEL,
        Column("fold mean", lambda m: digits(m["cv_fold_mean"]), _TERMINAL),
        Column("training error", lambda m: digits(m["train"]), usual, short_title="training"),
        Column("SE", lambda m: digits(m["se"]), _DETAIL),
        Column("adjusted CV", lambda m: digits(m["cv_adjusted"]), _DETAIL | _PAGE),
        Column(
            "actual / expected",
            lambda m: fixed(m["actual_over_expected"]),
            usual,
            short_title="A/E",
        ),
        Column("AUC", lambda m: fixed(m["auc"]), usual),
        Column("Gini", lambda m: fixed(m["gini"] if m["auc"] is None else None), usual),
        Column("best set", lambda m: in_best_set[m["in_best_set"]], _DETAIL),
        Column("parameters", lambda m: fixed(m["parameters"], 0), _DETAIL),
        Column("AIC", lambda m: fixed(m["aic"], 1), _SPARE | _DETAIL | _PAGE),
        Column("BIC", lambda m: fixed(m["bic"], 1), _DETAIL | _PAGE),
        Column("method", lambda m: m["method"], _SPARE | _DETAIL, is_text=True),
        Column("Gini range", lambda m: span(m["gini_lower"], m["gini_upper"], fixed), _DETAIL),
    ]
    has_criteria = any(model["aic"] is not None for model in models)
    in_sample = "Training error, AIC and BIC come" if has_criteria else "Training error comes"
    note = f"{in_sample} from the fit to all rows, and the rest from held-out rows."
    if any(model["cv_adjusted"] is not None for model in models):
        note += " Adjusted CV allows for each fold's having trained on fewer rows."
    return Table(models, columns, title="Other measures", note=note)


def _interval_title(summary: Summary) -> str:
    interval = summary["interval"]
    return "interval" if interval is None else f"{100 * interval['level']:g}% interval"


def error_interval(digits: Digits, model: ModelSummary) -> str:
    """Return a model's interval, with no more digits than its width supports."""
    return span(model["lower"], model["upper"], interval_digits(model, digits))


def _verdict_or_status(model: ModelSummary) -> str:
    return (model["verdict"] or "-") if model["status"] == "ok" else model["status"]


def _error_or_status(digits: Digits, model: ModelSummary) -> str:
    return digits(model["cv"]) if model["status"] == "ok" else model["status"]


def _is_reference(model: ModelSummary) -> bool:
    return model["verdict"] in ("best", "baseline")


def _difference(digits: Digits, model: ModelSummary) -> str:
    return "" if _is_reference(model) else digits(model["diff"], "+z")


def _difference_interval(digits: Digits, model: ModelSummary) -> str:
    if _is_reference(model):
        return ""
    return span(model["diff_lower"], model["diff_upper"], partial(digits, sign="+z"))


def _difference_and_margin(digits: Digits, model: ModelSummary) -> str:
    value, upper = model["diff"], model["diff_upper"]
    if value is None:
        return "-"
    if _is_reference(model):
        return ""
    if upper is None:
        return "0" if model["verdict"] == "same" else digits(value, "+")
    return f"{digits(value, '+')} +/- {digits(upper - value)}"


def _nested_tests(summary: Summary, models: Models) -> Iterator[Table]:
    steps = _single_steps(summary["tests"])
    columns = [
        Column("smaller", lambda test: test["small"], is_text=True, widest=24),
        Column("larger", lambda test: test["big"], is_text=True, widest=24),
        Column("test", lambda test: test["test"], is_text=True),
        Column("statistic", lambda test: fixed(test["statistic"], 2)),
        Column("df", lambda t: ", ".join(str(df) for df in (t["df"], t["residual_df"]) if df)),
        Column("p-value", lambda t: f"{t['p_value']:.2g}" if t["p_value"] >= 1e-15 else "< 1e-15"),
    ]
    yield Table(
        steps[:_MOST_TESTS],
        columns,
        hidden=len(steps[_MOST_TESTS:]),
        title="Likelihood-ratio tests of nested models",
        note="A small p-value says that the larger model's extra terms are not all zero. It "
        "assumes independent rows, and does not say that they help to predict.",
        sheet="tests",
        records=summary["tests"],
    )


def _single_steps(tests: Sequence[NestedTest]) -> list[NestedTest]:
    """Return the tests without those that skip a model in between."""
    larger: dict[str, set[str]] = {}
    for test in tests:
        larger.setdefault(test["small"], set()).add(test["big"])
    return [
        test
        for test in tests
        if not any(test["big"] in larger.get(between, ()) for between in larger[test["small"]])
    ]


def _coefficients(summary: Summary, models: Models) -> Iterator[Table]:
    linear = [model for model in outside_sweeps(summary, models) if model["coefficients"]]
    for model in linear[:_MOST_LINEAR_MODELS]:
        rows = [row for row in model["coefficients"] if row["reference"] or row["estimate"] != 0]
        variables = list(dict.fromkeys(row["variable"] for row in rows))
        order = {variable: index for index, variable in enumerate(variables)}
        rows.sort(key=lambda row: (order[row["variable"]], not row["reference"]))
        prefix = "relativity_" if any(row["relativity"] is not None for row in rows) else ""
        columns = [
            Column("term", lambda row: row["term"], is_text=True, widest=34),
            Column("estimate", _estimate),
            Column("jackknife SE", lambda row: significant(row["jackknife_se"])),
            Column("relativity", lambda row: significant(row["relativity"])),
            Column(_interval_title(summary), partial(_coefficient_interval, prefix)),
        ]
        title = f"Coefficients of {model['name']}, from all rows"
        yield Table(rows[:_MOST_COEFFICIENTS], columns, len(rows[_MOST_COEFFICIENTS:]), title)


def _estimate(row: CoefficientSummary) -> str:
    if row["reference"]:
        return "aliased" if row["level"] is None else "reference"
    return "infinite" if row["estimate"] is None else significant(row["estimate"])


def _coefficient_interval(prefix: str, row: Any) -> str:
    return span(row[f"{prefix}lower"], row[f"{prefix}upper"], significant)


def _notes(summary: Summary, models: Models) -> Iterator[Table]:
    schema = dict.fromkeys(("code", "model", "message"), pl.String)
    yield Table(summary["notes"], (), sheet="notes", records=pl.DataFrame(summary["notes"], schema))


_FURTHER_TABLES: tuple[tuple[Callable[[Summary, Models], Iterator[Table]], Shown], ...] = (
    (_nested_tests, Shown.DETAIL | Shown.PAGE | Shown.WORKBOOK),
    (_coefficients, Shown.DETAIL),  # The page and the workbook have them as an exhibit.
    (_notes, Shown.WORKBOOK),
)


def further_tables(summary: Summary, models: Models, where: Shown) -> list[Table]:
    """Return the tables that follow the ranking and the measures in one place, if not empty."""
    makers = [make for make, shown in _FURTHER_TABLES if shown & where]
    return [table for make in makers for table in make(summary, models) if table.rows]
