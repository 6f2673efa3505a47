"""Numbers as text, with as many digits as they deserve."""

import copy
import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import numpy as np

from outfold.data.columns import date_label, number_label
from outfold.study.schema import ModelSummary

_LONG_NUMBER = re.compile(r"-?\d+\.\d{5,}(e[+-]?\d+)?")


def fixed(value: float | None, decimals: int = 3) -> str:
    """Return a number with a fixed count of decimals, or a dash for None."""
    return "-" if value is None else f"{value:z,.{decimals}f}"


def significant(value: float | None) -> str:
    """Return a number to four significant digits, or a dash for None.

    >>> significant(0.0123456), significant(12345.6), significant(1.5)
    ('0.01235', '12,346', '1.500')
    """
    if value is None:
        return "-"
    if value == 0:
        return "0"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:z#.4g}"


def span(lower: float | None, upper: float | None, show: Callable[[float], str]) -> str:
    """Return an interval, or a dash if it lacks an end."""
    return "-" if lower is None or upper is None else f"{show(lower)} to {show(upper)}"


def value_label(value: float, is_date: bool = False, digits: int = 4) -> str:
    """Return a column's value as short text.

    >>> value_label(0.123456), value_label(2024.0), value_label(123456.7), value_label(0, True)
    ('0.1235', '2024', '123457', '1970-01-01')
    """
    if math.isnan(value):
        return "(missing)"
    if is_date:
        return date_label(float(np.floor(value)))
    whole = 10 ** (digits - 1) <= abs(value) < 1e15
    return number_label(round(value) if whole else float(f"{value:.{digits}g}"))


def rounded_labels(texts: Sequence[str]) -> list[str]:
    """Return a sweep's values with long numbers rounded, as far as keeps them apart.

    >>> rounded_labels(["0.017433288221999882", "0.5", "none"])
    ['0.0174', '0.5', 'none']
    """
    for digits in range(3, 8):
        labels = [
            value_label(float(text), digits=digits) if _LONG_NUMBER.fullmatch(text) else text
            for text in texts
        ]
        if len(set(labels)) == len(set(texts)):
            return labels
    return list(texts)


class Digits:
    """Formats losses alike, with enough digits to show how the given values differ.

    Digits are counted from the first of ``size``, or else of the lowest value.

    >>> digits = Digits([0.79895, 0.79871, 0.80216])
    >>> digits(0.79895), digits(None)
    ('0.79895', '-')
    """

    def __init__(self, values: Iterable[float | None], size: float | None = None) -> None:
        known = sorted(value for value in values if value is not None)
        size = next((abs(value) for value in (size, *known) if value), 1.0)
        gaps = [b - a for a, b in pairwise(known) if b - a > 1e-9 * size]
        self.power = math.floor(math.log10(size))
        finest = math.floor(math.log10(min(gaps))) - 1 if gaps else self.power - 3
        self.significant = min(max(self.power - finest + 1, 4), 7)

    def for_width(self, width: float | None) -> "Digits":
        """Return a format with no more digits than an interval of this half-width supports."""
        fewer = copy.copy(self)
        if width:
            supported = self.power - math.floor(math.log10(width)) + 2
            fewer.significant = min(max(supported, 3), self.significant + 1)
        return fewer

    def __call__(self, value: float | None, sign: str = "") -> str:
        if value is None:
            return "-"
        if not -5 <= self.power <= 9 or abs(value) >= 10.0 ** (self.power + 5):
            return f"{value:{sign}.{self.significant - 1}e}"
        return f"{value:{sign},.{max(self.significant - 1 - self.power, 0)}f}"


def error_digits(models: Sequence[ModelSummary]) -> Digits:
    """Return the format of the models' errors: what the surest difference supports.

    It is finer where errors that differ would otherwise look the same.

    >>> error_digits([{"cv": cv, "diff_se": 0.001} for cv in (0.60126, 0.60131)])(0.60126)
    '0.60126'
    """
    errors = [model["cv"] for model in models if model["cv"] is not None]
    digits = Digits(errors, next(iter(errors), None))  # The best, though it may be the highest.
    finest = min(digits.significant, 6)
    if spreads := [2 * se for model in models if (se := model["diff_se"])]:
        supported = digits.for_width(min(spreads)).significant
        digits.significant = max(min(digits.significant, supported), 4)
    distinct = len({f"{error:.9g}" for error in errors})
    while digits.significant < finest and len(set(map(digits, errors))) < distinct:
        digits.significant += 1
    return digits


def interval_digits(model: ModelSummary, digits: Digits) -> Digits:
    """Return the format that the width of a model's interval supports."""
    lower, upper = model["lower"], model["upper"]
    return digits.for_width(None if lower is None or upper is None else (upper - lower) / 2)
