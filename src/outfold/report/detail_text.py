"""The detail behind the ranking: methods, criteria, tests and coefficients, as text."""

from outfold.errors import counted
from outfold.report.ranking_text import (
    MOST_LINES,
    Columns,
    column_table,
    fitting_table,
    fixed,
    interval_title,
    span,
)
from outfold.report.text import Digits, clip, paragraph
from outfold.study.schema import CoefficientSummary, ModelSummary, NestedTest, Summary

_MOST_COEFFICIENTS = 80
_MOST_MODELS = 5


def details(summary: Summary, digits: Digits) -> list[list[str]]:
    """Return the blocks that ``--detail`` adds."""
    models = summary["models"][:MOST_LINES]
    columns: Columns = {
        "SE": lambda m: digits(m["se"]),
        "adjusted CV": lambda m: digits(m["cv_adjusted"]),
        "best set": lambda m: {True: "in", False: "out", None: "-"}[m["in_best_set"]],
        "parameters": lambda m: fixed(m["parameters"], 0),
        "AIC": lambda m: fixed(m["aic"], 1),
        "BIC": lambda m: fixed(m["bic"], 1),
        "method": lambda m: m["method"],
        "Gini range": lambda m: span(m["gini_lower"], m["gini_upper"], fixed),
    }
    swept = {n for sweep in summary["sweeps"] for n in sweep["models"] if n != sweep["best"]}
    listed = [model for model in models if model["coefficients"] and model["name"] not in swept]
    return [
        fitting_table(models, columns),
        _methods(summary),
        _tests(summary["tests"]),
        *(_coefficients(model, interval_title(summary)) for model in listed[:_MOST_MODELS]),
    ]


def _methods(summary: Summary) -> list[str]:
    if (interval := summary["interval"]) is None:
        return []
    paired = f" Differences: {interval['paired_title']}." if len(summary["models"]) > 1 else ""
    units = counted(interval["units"], interval["unit"])
    return [
        paragraph(f"Intervals: {interval['title']}, on {units}.{paired} {interval['estimand']}")
    ]


def _tests(tests: list[NestedTest]) -> list[str]:
    pairs = {(test["small"], test["big"]) for test in tests}
    steps = [
        test
        for test in tests
        if not any(small == test["small"] and (via, test["big"]) in pairs for small, via in pairs)
    ]
    columns: Columns = {
        "smaller": lambda t: clip(t["small"], 24),
        "larger": lambda t: clip(t["big"], 24),
        "test": lambda t: t["test"],
        "statistic": lambda t: fixed(t["statistic"], 2),
        "df": lambda t: ", ".join(str(df) for df in (t["df"], t["residual_df"]) if df),
        "p-value": lambda t: f"{t['p_value']:.2g}" if t["p_value"] >= 1e-15 else "< 1e-15",
    }
    lines = column_table(steps[:25], columns, ("smaller", "larger", "test")) if steps else []
    if steps[25:]:
        lines.append(f"... and {len(steps) - 25:,} more, in --json.")
    return ["Likelihood-ratio tests of nested models:", *lines] if lines else []


def significant(value: float | None) -> str:
    """Return a number to four significant digits, or a dash for None.

    >>> significant(0.0123456), significant(12345.6), significant(1.5)
    ('0.01235', '12,346', '1.500')
    """
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:z#.4g}" if value else "0"


def _coefficients(model: ModelSummary, title: str) -> list[str]:
    def estimate(own: CoefficientSummary) -> str:
        if own["reference"]:
            return "aliased" if own["level"] is None else "reference"
        return "infinite" if own["estimate"] is None else significant(own["estimate"])

    every = [own for own in model["coefficients"] if own["reference"] or own["estimate"] != 0]
    every = _references_first(every)
    ratios = any(own["relativity"] is not None for own in every)
    low, high = ("relativity_lower", "relativity_upper") if ratios else ("lower", "upper")
    columns: Columns = {
        "term": lambda c: clip(c["term"], 34),
        "estimate": estimate,
        "jackknife SE": lambda c: significant(c["jackknife_se"]),
        "relativity": lambda c: significant(c["relativity"]),
        title: lambda c: span(c[low], c[high], significant),
    }
    if not every:
        return []
    lines = column_table(every[:_MOST_COEFFICIENTS], columns, ("term",))
    if hidden := len(every[_MOST_COEFFICIENTS:]):
        lines.append(f"... and {hidden:,} more, in --json.")
    return [paragraph(f"Coefficients of {model['name']}, from all rows:"), *lines]


def _references_first(coefficients: list[CoefficientSummary]) -> list[CoefficientSummary]:
    order = {name: at for at, name in enumerate(dict.fromkeys(c["variable"] for c in coefficients))}
    return sorted(coefficients, key=lambda own: (order[own["variable"]], not own["reference"]))
