"""The errors and notes that a user can meet, and the phrases that their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice
from typing import NotRequired, TypedDict


class OutfoldError(ValueError):
    """Bad input. The message gives the fault, the values and a remedy."""


class DataError(OutfoldError):
    """A file or column cannot be used as asked."""


class SplitError(OutfoldError):
    """The folds cannot be made."""


class ModelError(OutfoldError):
    """A formula or model is not valid."""


class FitError(OutfoldError):
    """A valid model could not be fitted to some rows."""


def shorten(text: str, limit: int = 60) -> str:
    """Return ``text`` cut to ``limit`` characters."""
    return text if len(text) <= limit else text[: limit - 3] + "..."


def list_some(values: Iterable[object], limit: int = 5) -> str:
    """Return the first few values as text, quoting those that are text.

    >>> list_some(["a", 2.0, 3, 4], limit=3)
    "'a', 2, 3, ..."
    """
    first = list(islice(values, limit + 1))
    return ", ".join(map(_in_message, first[:limit])) + (", ..." if len(first) > limit else "")


def _in_message(value: object) -> str:
    if isinstance(value, str):
        return repr(shorten(str(value)))  # NumPy's own strings would show their type.
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def counted(number: int, noun: str) -> str:
    """Return a count with its noun.

    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or lists the known words.

    >>> suggest("poison", ["gamma", "poisson"])
    "Did you mean 'poisson'?"
    """
    by_lower = {name.lower(): name for name in known}
    if near := get_close_matches(word.lower()[:200], by_lower, n=1):
        return f"Did you mean {by_lower[near[0]]!r}?"
    return f"Choose from {list_some(by_lower.values(), limit=20)}."


class Note(TypedDict):
    """Something the user should know, with its remedy.

    A ``detail`` note could not change a decision, as when it says why a value is null. The
    terminal shows it on request.
    """

    code: str
    message: str
    model: NotRequired[str]
    detail: NotRequired[bool]
