"""How many digits a loss is shown with: enough to tell models apart, and no more than is known."""

import copy
import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

from outfold.summary.schema import ModelSummary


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


def error_digits(models: Sequence[ModelSummary], least_size: float = 0.0) -> Digits:
    """Return the format of the models' errors: what the surest difference supports.

    It is finer where errors that differ would otherwise look the same. Digits are counted from the
    first of the best error, or of ``least_size`` if that is larger.

    >>> error_digits([{"cv": cv, "diff_se": 0.001} for cv in (0.60126, 0.60131)])(0.60126)
    '0.60126'
    """
    errors = [model["cv"] for model in models if model["cv"] is not None]
    digits = Digits(errors, max(abs(next(iter(errors), 0.0)), least_size))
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
