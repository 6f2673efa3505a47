"""What a detector reports."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from outfold.study.lags import Lag

Code: TypeAlias = Literal[
    "repeated_groups",
    "duplicate_rows",
    "time_order",
    "response_proxy",
    "response_encoded",
    "recent_response",
]
Strength: TypeAlias = Literal["undecided", "faint", "clear", "definite"]


@dataclass(frozen=True)
class Sign:
    """Evidence of a leak, seen without fitting a model.

    An ``undecided`` sign is only a question for the user.
    A ``faint`` sign counts only if it turns out to cost something. A ``definite`` one is a leak
    whatever the model is for. ``key`` is the column whose levels were encoded, or the one that
    best tells repeated records apart. For a response of too few ``periods_back``, ``known_lag`` is
    the shortest that would be known in time.
    """

    code: Code
    columns: tuple[str, ...]
    evidence: str
    strength: Strength
    key: str | None = None
    known_lag: Lag | None = None
    periods_back: int | None = None
