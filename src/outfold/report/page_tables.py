"""Tables as the page shows them: cells of text."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from outfold.report.detail_text import significant
from outfold.report.ranking_text import Columns, error_digits, fixed, interval_title, span
from outfold.report.summary_tables import leading_models
from outfold.report.text import Digits, clip
from outfold.study.schema import ModelSummary, Summary

_MOST_ROWS, _LONGEST_CELL = 250, 300
_MOST_TESTS = 25


@dataclass(frozen=True)
class Cells:
    """A table. ``is_text`` marks the columns to align left; ``hidden`` counts rows left out."""

    header: Sequence[str]
    is_text: Sequence[bool]
    rows: Sequence[Sequence[str]]
    hidden: int = 0


def _cells(items: Sequence[Any], columns: Columns, text: Collection[str], total: int) -> Cells:
    cells = {title: [cell(item) for item in items] for title, cell in columns.items()}
    cells = {title: own for title, own in cells.items() if set(own) - {"-", ""}}
    rows = list(zip(*cells.values(), strict=True))
    return Cells(list(cells), [title in text for title in cells], rows, total - len(items))


def loss_digits(summary: Summary) -> Digits:
    """Return the format of the listed models' errors."""
    return error_digits(leading_models(summary))


def error_interval(model: ModelSummary, digits: Digits) -> str:
    """Return a model's interval, with no more digits than its width supports."""
    lower, upper = model["lower"], model["upper"]
    half = None if lower is None or upper is None else (upper - lower) / 2
    return span(lower, upper, digits.for_width(half))


def ranking_cells(summary: Summary) -> Cells:
    """Return the models' errors, differences and verdicts."""
    digits, title, models = loss_digits(summary), interval_title(summary), leading_models(summary)

    def compared(model: ModelSummary) -> bool:
        return model["verdict"] not in ("best", "baseline")

    def signed(value: float | None) -> str:
        return digits(value, "+z")

    columns: Columns = {
        "model": lambda m: m["name"],
        "verdict": lambda m: (m["verdict"] or "-") if m["status"] == "ok" else m["status"],
        "CV error": lambda m: digits(m["cv"]),
        title: lambda m: error_interval(m, digits),
        "difference": lambda m: signed(m["diff"]) if compared(m) else "",
        f"its {title}": lambda m: (
            span(m["diff_lower"], m["diff_upper"], signed) if compared(m) else ""
        ),
    }
    return _cells(models, columns, ("model", "verdict"), len(summary["models"]))


def measure_cells(summary: Summary) -> Cells:
    """Return the other measures of each model's fit."""
    digits, models = loss_digits(summary), leading_models(summary)
    columns: Columns = {
        "model": lambda m: m["name"],
        "training error": lambda m: digits(m["train"]),
        "adjusted CV": lambda m: digits(m["cv_adjusted"]),
        "actual / expected": lambda m: fixed(m["actual_over_expected"]),
        "AUC": lambda m: fixed(m["auc"]),
        "Gini": lambda m: fixed(None if m["auc"] is not None else m["gini"]),
        "AIC": lambda m: fixed(m["aic"], 1),
        "BIC": lambda m: fixed(m["bic"], 1),
    }
    return _cells(models, columns, ("model",), len(models))


def nested_test_cells(summary: Summary) -> Cells:
    """Return the likelihood-ratio tests, without those that skip a model in between."""
    tests = summary["tests"]
    larger: dict[str, set[str]] = {}
    for test in tests:
        larger.setdefault(test["small"], set()).add(test["big"])
    steps = [t for t in tests if not any(t["big"] in larger.get(n, ()) for n in larger[t["small"]])]
    columns: Columns = {
        "smaller": lambda t: t["small"],
        "larger": lambda t: t["big"],
        "test": lambda t: t["test"],
        "statistic": lambda t: fixed(t["statistic"], 2),
        "df": lambda t: ", ".join(str(df) for df in (t["df"], t["residual_df"]) if df),
        "p-value": lambda t: f"{t['p_value']:.2g}" if t["p_value"] >= 1e-15 else "< 1e-15",
    }
    return _cells(steps[:_MOST_TESTS], columns, ("smaller", "larger", "test"), len(steps))


def frame_cells(frame: pl.DataFrame) -> Cells:
    """Return the first rows of an exhibit's table."""
    shown = frame.head(_MOST_ROWS)
    if "row" in shown.columns:  # Those rows are all of one model, which the caption names.
        shown = shown.drop("model")
    columns = {name.replace("_", " "): _column(shown[name]) for name in shown.columns}
    text = [name.replace("_", " ") for name, kind in shown.schema.items() if not kind.is_numeric()]
    by_title = {title: own.__getitem__ for title, own in columns.items()}
    return _cells(range(shown.height), by_title, text, frame.height)


def _column(series: pl.Series) -> list[str]:
    known = series.drop_nulls()

    def spell(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else ""
        if isinstance(value, str):
            return clip(value, _LONGEST_CELL)
        if series.name == "row":
            return str(value)
        if series.name.startswith("share_"):
            return f"{100 * value:#.3g}".rstrip(".") + "%"
        return f"{value:,.0f}" if whole else significant(value)

    whole = series.dtype.is_numeric() and ((known == known.round()) & (known.abs() < 1e15)).all()
    return ["-" if value is None else spell(value) for value in series]
