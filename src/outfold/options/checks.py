"""Checks of single settings, for options and for the arguments of models and terms."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from outfold.base.errors import ModelError, list_some, shorten, suggest


def whole_number(value: Any, what: str, least: int, most: float = float("inf")) -> int:
    """Return ``value``, which must be a whole number in the given range."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or not least <= int(value) <= most:
        span = f"of at least {least}" if most == float("inf") else f"from {least} to {most:,.0f}"
        raise _refusal(what, f"a whole number {span}", value)
    return int(value)


def real_number(value: Any, what: str, least: float, most: float = 1e300) -> float:
    """Return ``value``, which must be a number in the given range."""
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        span = f"of at least {least:g}" if most == 1e300 else f"from {least:g} to {most:g}"
        raise _refusal(what, "a number" if least <= -1e300 else f"a number {span}", value)
    return float(value)


def _refusal(what: str, wanted: str, value: Any) -> ModelError:
    several = isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0
    remedy = " To try several, write {1, 2, 3}, or Sweep(values) in Python." if several else ""
    return ModelError(f"{what} must be {wanted}, not {shorten(list_some([value]))}.{remedy}")


def one_of(value: Any, what: str, words: Sequence[str]) -> str:
    """Return ``value``, which must be one of ``words`` in any letter case."""
    if (word := str(value).strip().lower()) not in words:
        raise ModelError(f"{what} cannot be {shorten(str(value))!r}. {suggest(word, words)}")
    return word


def yes_or_no(value: Any, what: str) -> bool:
    """Return ``value``, which must be true or false."""
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise _refusal(what, "true or false", value)
    return bool(value)


def texts(value: Any, what: str) -> tuple[Any, ...]:
    """Return the values of a repeatable option, which may be given alone or as a list."""
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def number_list(values: Any, what: str) -> list[float]:
    """Return ``values``, which must be a list of numbers."""
    if not isinstance(values, list) or not values:
        raise ModelError(f"Give {what} as a list of numbers, such as [25, 40, 65].")
    return [real_number(value, f"Each of {what}", -float("inf"), float("inf")) for value in values]
