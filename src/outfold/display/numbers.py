"""Numbers and other single values as short text."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import date

import numpy as np

from outfold.base.errors import shorten
from outfold.data.columns import date_label, number_label

LARGEST_WHOLE = 1e15  # Beyond this, a float's last digits before the point are noise.
WIDEST_VALUE = 40  # Characters of a level or a name, so that several fit on a line.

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
    whole = 10 ** (digits - 1) <= abs(value) < LARGEST_WHOLE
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


def short_text(value: object, digits: int = 4, missing: str = "") -> str:
    """Return a value of any type as short text, with a float rounded to significant ``digits``.

    >>> short_text(0.123456), short_text(12345.678), short_text(True), short_text(None)
    ('0.1235', '12,346', 'true', '')
    """
    if value is None:
        return missing
    if isinstance(value, bool | date):
        return str(value).lower()
    if not isinstance(value, float):
        return shorten(str(value), WIDEST_VALUE)
    return f"{value:,.0f}" if 10**digits <= abs(value) < LARGEST_WHOLE else f"{value:z.{digits}g}"
