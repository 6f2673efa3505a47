"""A fitted model's coefficients with their intervals: as a frame, and printed term by term."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from outfold.base.errors import counted, list_some
from outfold.display.blocks import Block
from outfold.display.numbers import significant, span
from outfold.display.tables import ReportTable, TableColumn
from outfold.engine.fitted import Coefficients
from outfold.solvers.objective import RATIO_LINKS
from outfold.summary.coefficients import CoefficientListing
from outfold.summary.schema import Summary

_ERRORS = ("se", "lower", "upper")
_MOST_LEVELS_PRINTED = 24  # A term with more gets one line, so that it does not hide the others.


class Intervals(NamedTuple):
    """A model's coefficients as its study lists them, with intervals at a ``level``."""

    listing: CoefficientListing
    level: float

    @classmethod
    def recorded(cls, summary: Summary, name: str) -> "Intervals":
        """Return those that a summary holds for one model."""
        if (interval := summary["interval"]) is None:
            return cls.lacking("the study was run without them")
        model = next(model for model in summary["models"] if model["name"] == name)
        listing = CoefficientListing(model["coefficients"], model["reasons"])
        return cls(listing, interval["level"])

    @classmethod
    def lacking(cls, reason: str) -> "Intervals":
        """Return no intervals, and why."""
        return cls(CoefficientListing([], {"se": reason}), np.nan)


def coefficient_frame(coefficients: Coefficients, intervals: Intervals) -> pl.DataFrame:
    """Return each estimated coefficient, with its standard error and interval if it has them."""
    frame = _with_errors(coefficients, intervals)
    return frame.filter(~pl.col("pinned")).select("term", "estimate", *_ERRORS)


def _with_errors(coefficients: Coefficients, intervals: Intervals) -> pl.DataFrame:
    listed = {line["term"]: line for line in intervals.listing.coefficients}
    lines: list[Any] = [listed.get(name, {}) for name in coefficients.names]
    return pl.DataFrame(
        [
            pl.Series("term", coefficients.names, pl.String),
            pl.Series("variable", [term.label for term in coefficients.terms], pl.String),
            pl.Series("level", coefficients.levels, pl.String),
            pl.Series("estimate", coefficients.values),
            *(pl.Series(key, [line.get(key) for line in lines], pl.Float64) for key in _ERRORS),
            pl.Series("pinned", coefficients.pinned),
            pl.Series("stable", coefficients.stable),
        ]
    ).filter(pl.col("estimate").is_not_nan())


class _Line(NamedTuple):
    term: str
    estimate: str
    ratio: str = ""
    interval: str = ""
    """That of the ratio, if there is one."""


def terms_block(
    coefficients: Coefficients, intervals: Intervals, others: Sequence[str], *, is_survival: bool
) -> Block:
    """Return every term of a model. The ``others`` have no coefficients, as an offset has none."""
    frame = _with_errors(coefficients, intervals)
    lines, dropped, are_ratios = list[_Line](), list[str](), coefficients.link in RATIO_LINKS
    for (term,), columns in frame.partition_by("variable", as_dict=True).items():
        if (columns["estimate"] == 0).all() and not columns["pinned"].all():
            dropped.append(term)
        else:
            lines += _lines(term, columns, are_ratios=are_ratios)
    lines += [_Line(term, "see .effects") for term in others]
    interval = f"{'its ' * are_ratios}{100 * intervals.level:g}% interval"
    titles = ("term", "estimate", "hazard ratio" if is_survival else "exp(estimate)", interval)
    table = [
        TableColumn(title, attrgetter(field), is_text=field == "term")
        for title, field in zip(titles, _Line._fields, strict=True)
    ]
    notes = []
    if dropped:
        notes.append(f"{counted(len(dropped), 'term')} shrunk to zero: {list_some(dropped)}.")
    if reason := intervals.listing.reasons.get("se"):
        lack = "Some intervals are missing" if frame["se"].count() else "There are no intervals"
        notes.append(f"{lack}: {reason}.")
    title = "Coefficients" if is_survival else f"Coefficients ({coefficients.link} link)"
    return Block(title, table=ReportTable(lines, table) if lines else None, items=notes)


def _lines(term: str, columns: pl.DataFrame, *, are_ratios: bool) -> Iterator[_Line]:
    """Return a line for each of a term's coefficients, or one for a curve or a long factor."""
    if columns["level"].count() == 0 and columns.height > 1 and not columns["stable"].any():
        yield _Line(term, "see .effects")
        return
    if columns["level"].n_unique() > _MOST_LEVELS_PRINTED:
        yield _Line(term, counted(columns["level"].n_unique(), "level"))
        return
    for column in columns.sort("pinned", descending=True, maintain_order=True).to_dicts():
        if column["pinned"]:
            yield _Line(column["term"], "aliased" if column["level"] is None else "reference")
            continue
        estimate, lower, upper = column["estimate"], column["lower"], column["upper"]
        ratio = _exponential(estimate) if are_ratios else ""
        interval = span(lower, upper, _exponential if are_ratios else significant)
        yield _Line(column["term"], significant(estimate), ratio, interval)


def _exponential(value: float) -> str:
    with np.errstate(over="ignore"):
        return significant(float(np.exp(value)))
