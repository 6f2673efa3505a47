"""The tables of a result, each described once for the terminal, the page and the workbook.

A new measure of the models is one ``TableColumn`` in ``measures``. A new table is one function, and
its line in ``_FURTHER_TABLES``.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from outfold.display.numbers import fixed, significant, span
from outfold.display.tables import ReportTable, Shown, TableColumn, to_frame
from outfold.display.text import clip
from outfold.report.breakdowns import asked_segments, importance_table, unasked_segments
from outfold.report.digits import Digits, error_digits, interval_digits
from outfold.report.wording import featured_models, outside_sweeps, ratio_name
from outfold.summary.schema import (
    CoefficientSummary,
    MetricSummary,
    ModelSummary,
    NestedTest,
    Summary,
)
from outfold.summary.wording import Direction, leading_models

# These bound what is printed. The JSON has everything.
_MOST_TESTS, _MOST_COEFFICIENTS, _MOST_LINEAR_MODELS = 25, 80, 5
_MOST_MODELS_WITH_METRICS, _MOST_FOLDS = 8, 40
_MODEL = TableColumn("model", lambda model: model["name"], is_text=True, widest=34)
_TERMINAL, _SPARE, _DETAIL, _PAGE = Shown.TERMINAL, Shown.SPARE, Shown.DETAIL, Shown.PAGE

Models = Sequence[ModelSummary]


def model_frame(summary: Summary) -> pl.DataFrame:
    """Return a line for each model, best first, with all its single values."""
    models: list[Any] = summary["models"]
    left_out = {"parent", "kind", "is_fixed", "in_sample"}
    left_out |= {"approximation", "bootstrap", "final_rows"}
    for model in models:
        left_out |= {key for key, value in model.items() if isinstance(value, list | dict)}
    keys = [key for key in models[0] if key not in left_out]
    return to_frame(
        {key: model[key] for key in keys} | (model.get("bootstrap") or {}) for model in models
    )


def metric_frame(summary: Summary) -> pl.DataFrame:
    """Return a line for each model and metric."""
    numbers = ("value", "lower", "upper", "diff", "diff_lower", "diff_upper")
    schema = {"model": pl.String, "name": pl.String, **dict.fromkeys(numbers, pl.Float64)}
    lines = [
        {"model": model["name"], **metric}
        for model in summary["models"]
        for metric in model.get("metrics", ())
    ]
    corrected = {"optimism_corrected": pl.Float64} if _is_corrected(summary) else {}
    return pl.DataFrame(lines, {**schema, "verdict": pl.String, **corrected})


def _is_corrected(summary: Summary) -> bool:
    """Return whether the metrics are corrected for optimism, as they are under the bootstrap."""
    return any("optimism_corrected" in line for line in summary["models"][0].get("metrics", ()))


def ranking(summary: Summary, models: Models) -> ReportTable:
    """Return the errors, differences and verdicts. The terminal's columns are the narrower."""
    digits, title = error_digits(models), f"CV {Direction.of(summary).noun}"
    rows = [_with_digits(model, digits, models[0]) for model in models]
    columns = [
        _MODEL,
        TableColumn("verdict", _verdict_or_status, _PAGE, is_text=True),
        TableColumn(title, lambda model: digits(model["cv"]), _PAGE),
        TableColumn(title, _error_or_status, _TERMINAL),
        *_evidence_columns(summary),
    ]
    return ReportTable(rows, columns, hidden=len(summary["models"]) - len(models))


def _with_digits(model: ModelSummary, digits: Digits, first: ModelSummary) -> dict[str, Any]:
    """Return a line with its format, and the one for intervals that the terminal's lines share."""
    return {**model, "digits": digits, "interval_digits": interval_digits(first, digits)}


def _evidence_columns(summary: Summary) -> list[TableColumn]:
    """Return the interval, the difference and the verdict, of a loss or of any other metric."""
    interval = interval_title(summary)
    columns = [
        TableColumn(interval, lambda line: error_interval(line["digits"], line), _PAGE),
        TableColumn(
            interval,
            lambda line: span(line["lower"], line["upper"], line["interval_digits"]),
            _TERMINAL,
        ),
    ]
    if len(summary["models"]) > 1:
        columns += [
            TableColumn("difference", _difference, _PAGE),
            TableColumn(f"its {interval}", _difference_interval, _PAGE),
            TableColumn("difference", _difference_and_margin, _TERMINAL),
            TableColumn("verdict", lambda line: line["verdict"] or "-", _TERMINAL, is_text=True),
        ]
    return columns


def measures(summary: Summary, models: Models) -> ReportTable:
    """Return the other measures of each model's fit."""
    digits, usual = error_digits(models), _SPARE | _DETAIL | _PAGE
    words = Direction.of(summary)
    in_best_set = {True: "in", False: "out", None: "-"}
    by_metric = {
        "actual_over_expected": TableColumn(
            "actual / expected",
            lambda m: fixed(m["actual_over_expected"]),
            usual,
            short_title="A/E",
        ),
        "auc": TableColumn("AUC", lambda m: fixed(m["auc"]), usual),
        "gini": TableColumn(
            "Gini", lambda m: fixed(m["gini"] if m["auc"] is None else None), usual
        ),
    }
    elsewhere = {summary["loss"], *(metric["name"] for metric in summary.get("metric_info", ()))}
    columns = [
        _MODEL,
        TableColumn("fold mean", lambda m: digits(m["cv_fold_mean"]), _DETAIL),
        TableColumn(
            f"training {words.noun}", lambda m: digits(m["train"]), usual, short_title="training"
        ),
        TableColumn("SE", lambda m: digits(m["se"]), _DETAIL),
        TableColumn("adjusted CV", lambda m: digits(m["cv_adjusted"]), _DETAIL | _PAGE),
        *(column for metric, column in by_metric.items() if metric not in elsewhere),
        TableColumn("best set", lambda m: in_best_set[m["in_best_set"]], _DETAIL),
        TableColumn("parameters", lambda m: fixed(m["parameters"], 0), _DETAIL),
        TableColumn("AIC", lambda m: fixed(m["aic"], 1), _DETAIL | _PAGE),
        TableColumn("BIC", lambda m: fixed(m["bic"], 1), _DETAIL | _PAGE),
        TableColumn("method", lambda m: m["method"], _DETAIL, is_text=True),
        TableColumn("Gini range", lambda m: span(m["gini_lower"], m["gini_upper"], fixed), _DETAIL),
    ]
    has_criteria = any(model["aic"] is not None for model in models)
    in_sample = f"Training {words.noun}{', AIC and BIC come' if has_criteria else ' comes'}"
    note = f"{in_sample} from the fit to all rows, and the rest from held-out rows."
    if all(model["train"] is None for model in models):
        note = ""
    if any(model["cv_adjusted"] is not None for model in models):
        note += (
            " Adjusted CV corrects for the folds being fitted to fewer rows than the final model."
        )
    return ReportTable(models, columns, title="Other measures", note=note)


def interval_title(summary: Summary) -> str:
    """Return the heading of a column of intervals, with their level."""
    interval = summary["interval"]
    return "interval" if interval is None else f"{100 * interval['level']:g}% interval"


def error_interval(digits: Digits, model: ModelSummary) -> str:
    """Return a model's interval, with no more digits than its width supports."""
    return span(model["lower"], model["upper"], interval_digits(model, digits))


def _verdict_or_status(model: ModelSummary) -> str:
    return (model["verdict"] or "-") if model["status"] == "ok" else model["status"]


def _error_or_status(line: Any) -> str:
    return str(line["digits"](line["cv"]) if line["status"] == "ok" else line["status"])


def _is_reference(line: Any) -> bool:
    return line["verdict"] in ("best", "baseline", "reference")


def _difference(line: Any) -> str:
    return "" if _is_reference(line) else line["digits"](line["diff"], "+z")


def _difference_interval(line: Any) -> str:
    if _is_reference(line):
        return ""
    return span(line["diff_lower"], line["diff_upper"], partial(line["digits"], sign="+z"))


def _difference_and_margin(line: Any) -> str:
    value, upper, digits = line["diff"], line["diff_upper"], line["digits"]
    if value is None:
        return "-"
    if _is_reference(line):
        return ""
    if upper is None:
        return "0" if line["verdict"] == "same" else str(digits(value, "+"))
    return f"{digits(value, '+')} +/- {digits(upper - value)}"


def _metrics(summary: Summary, models: Models) -> Iterator[ReportTable]:
    described, rows = summary.get("metric_info", []), list[dict[str, Any]]()
    if not described:
        return
    listed = leading_models(summary, _MOST_MODELS_WITH_METRICS)
    for position, metric in enumerate(described):
        lines = [_as_error(model, model["metrics"][position]) for model in listed]
        digits = _metric_digits(lines)
        for line in lines:
            title = metric["name"] if line is lines[0] else ""
            rows.append({**_with_digits(line, digits, lines[0]), "metric": title})
    columns = [
        TableColumn("metric", lambda line: line["metric"], is_text=True, widest=24),
        _MODEL,
        TableColumn("verdict", lambda line: line["verdict"] or "-", _PAGE, is_text=True),
        TableColumn("value", lambda line: line["digits"](line["cv"])),
        *_evidence_columns(summary),
    ]
    by_direction: dict[str, list[str]] = {}
    for metric in described:
        by_direction.setdefault(metric["better"], []).append(metric["name"])
    note = "; ".join(f"{better} for {', '.join(names)}" for better, names in by_direction.items())
    note = f"Better is {note}."
    if summary["baseline"] and len(listed) > 1:
        note += f" Differences are from {summary['baseline']!r}."
    if _is_corrected(summary):
        note += " Each value is from the rows left out."
    yield ReportTable(
        rows,
        columns,
        hidden=(len(summary["models"]) - len(listed)) * len(described),
        title="Other metrics",
        note=note,
        sheet="metrics",
        records=metric_frame(summary),
        names=2,
    )


def _metric_digits(lines: Sequence[Any]) -> Digits:
    """Return the format of a metric. One that is 0 but for chance has the size of its margin."""
    lower, upper = lines[0]["lower"], lines[0]["upper"]
    return error_digits(lines, 0.0 if lower is None or upper is None else (upper - lower) / 2)


def _as_error(model: ModelSummary, metric: MetricSummary) -> Any:
    """Return a model's metric under the keys of its loss, so that both are spelt alike."""
    lower, upper = metric["diff_lower"], metric["diff_upper"]
    se = None if lower is None or upper is None else (upper - lower) / 4
    line = {**metric, "name": model["name"], "cv": metric["value"], "diff_se": se}
    if metric["verdict"] == "baseline" and model["verdict"] != "baseline":
        line["verdict"] = "reference"  # The user named no baseline: it is best by the loss.
    return line


def _bootstrap(summary: Summary, models: Models) -> Iterator[ReportTable]:
    lines = [
        {"model": model["name"], "train": model["train"], "cv": model["cv"], **estimates}
        for model in summary["models"]
        if (estimates := model.get("bootstrap"))
    ]
    listed, digits = {model["name"] for model in models}, error_digits(models)
    titles = {"train": "training", "cv": "left out", "point_632": ".632", "point_632_plus": ".632+"}
    titles["optimism_corrected"] = "optimism-corrected"
    columns = [TableColumn("model", lambda line: line["model"], is_text=True, widest=34)]
    columns += [TableColumn(title, partial(_spelt, digits, key)) for key, title in titles.items()]
    noun = Direction.of(summary).noun
    yield ReportTable(
        [line for line in lines if line["model"] in listed],
        columns,
        title=f"The bootstrap's estimates of the {noun}",
        note=f"The {noun} on the rows left out ranks the models. It is pessimistic, since a "
        "resample holds only about 63% of the distinct rows. The last three columns correct "
        "for that.",
        sheet="bootstrap",
        records=lines,
    )


def _corrected_metrics(summary: Summary, models: Models) -> Iterator[ReportTable]:
    if not _is_corrected(summary):
        return

    def corrected(position: int, digits: Digits, model: ModelSummary) -> str:
        return digits(model["metrics"][position]["optimism_corrected"])

    listed, columns = leading_models(summary, _MOST_MODELS_WITH_METRICS), [_MODEL]
    for position, metric in enumerate(summary["metric_info"]):
        digits = _metric_digits([_as_error(model, model["metrics"][position]) for model in listed])
        columns.append(TableColumn(clip(metric["name"], 24), partial(corrected, position, digits)))
    yield ReportTable(
        listed,
        columns,
        hidden=len(summary["models"]) - len(listed),
        title="Other metrics, corrected for optimism",
        note="Each is the final model's value on its training rows, minus the optimism: how much "
        "better, on average, a model fitted to a resample does on that resample than on all "
        "the rows.",
    )


def _spelt(digits: Digits, key: str, line: Any) -> str:
    return digits(line[key])


def _named_folds(summary: Summary, models: Models) -> Iterator[ReportTable]:
    names, featured = summary["folds"].get("names") or [], featured_models(summary)
    if summary["folds"]["repeats"] > 1 or len(names) < 2:
        return
    losses = {model["name"]: model["fold_losses"] for model in summary["models"]}
    digits = Digits([summary["models"][0]["cv"]])

    def loss_of(model: str, fold: int) -> str:
        return digits(losses[model][fold])

    columns = [TableColumn("fold", names.__getitem__, is_text=True, widest=34)]
    columns += [TableColumn(clip(name, 24), partial(loss_of, name)) for name in featured]
    title = f"{Direction.of(summary).heading} in each fold"
    yield ReportTable(range(len(names))[:_MOST_FOLDS], columns, len(names[_MOST_FOLDS:]), title)


def _nested_tests(summary: Summary, models: Models) -> Iterator[ReportTable]:
    steps = _single_steps(summary["tests"])
    columns = [
        TableColumn("smaller", lambda test: test["small"], is_text=True, widest=24),
        TableColumn("larger", lambda test: test["big"], is_text=True, widest=24),
        TableColumn("test", lambda test: test["test"], is_text=True),
        TableColumn("statistic", lambda test: fixed(test["statistic"], 2)),
        TableColumn("df", lambda t: ", ".join(str(df) for df in (t["df"], t["residual_df"]) if df)),
        TableColumn(
            "p-value", lambda t: f"{t['p_value']:.2g}" if t["p_value"] >= 1e-15 else "< 1e-15"
        ),
    ]
    yield ReportTable(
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


def _coefficients(summary: Summary, models: Models) -> Iterator[ReportTable]:
    linear = [model for model in outside_sweeps(summary, models) if model["coefficients"]]
    for model in linear[:_MOST_LINEAR_MODELS]:
        rows = [row for row in model["coefficients"] if row["reference"] or row["estimate"] != 0]
        variables = list(dict.fromkeys(row["variable"] for row in rows))
        order = {variable: index for index, variable in enumerate(variables)}
        rows.sort(key=lambda row: (order[row["variable"]], not row["reference"]))
        prefix = "relativity_" if any(row["relativity"] is not None for row in rows) else ""
        columns = [
            TableColumn("term", lambda row: row["term"], is_text=True, widest=34),
            TableColumn("estimate", _estimate),
            TableColumn("SE", lambda row: significant(row.get("se"))),
            TableColumn("jackknife SE", lambda row: significant(row["jackknife_se"])),
            TableColumn(ratio_name(summary), lambda row: significant(row["relativity"])),
            TableColumn(interval_title(summary), partial(_coefficient_interval, prefix)),
        ]
        title = f"Coefficients of {model['name']}, from all rows"
        yield ReportTable(rows[:_MOST_COEFFICIENTS], columns, len(rows[_MOST_COEFFICIENTS:]), title)


def _estimate(row: CoefficientSummary) -> str:
    if row["reference"]:
        return "aliased" if row["level"] is None else "reference"
    return "infinite" if row["estimate"] is None else significant(row["estimate"])


def _coefficient_interval(prefix: str, row: Any) -> str:
    return span(row[f"{prefix}lower"], row[f"{prefix}upper"], significant)


def _notes(summary: Summary, models: Models) -> Iterator[ReportTable]:
    schema = dict.fromkeys(("code", "model", "message"), pl.String)
    yield ReportTable(
        summary["notes"], (), sheet="notes", records=pl.DataFrame(summary["notes"], schema)
    )


_FURTHER_TABLES: tuple[tuple[Callable[[Summary, Models], Iterator[ReportTable]], Shown], ...] = (
    (_metrics, Shown.TERMINAL | Shown.PAGE | Shown.WORKBOOK),
    (_bootstrap, Shown.TERMINAL | Shown.PAGE_END | Shown.WORKBOOK),
    (_corrected_metrics, Shown.TERMINAL | Shown.PAGE),  # The workbook's metrics have a column.
    (importance_table, Shown.TERMINAL),  # The page and the workbook have these four as exhibits.
    (asked_segments, Shown.TERMINAL),
    (unasked_segments, Shown.DETAIL),
    (_named_folds, Shown.DETAIL),
    (_nested_tests, Shown.DETAIL | Shown.PAGE_END | Shown.WORKBOOK),
    (_coefficients, Shown.DETAIL),  # The page and the workbook have them as an exhibit.
    (_notes, Shown.WORKBOOK),
)


def further_tables(summary: Summary, models: Models, where: Shown) -> list[ReportTable]:
    """Return the tables that follow the ranking and the measures in one place, if not empty."""
    makers = [make for make, shown in _FURTHER_TABLES if shown & where]
    return [table for make in makers for table in make(summary, models) if table.rows]
