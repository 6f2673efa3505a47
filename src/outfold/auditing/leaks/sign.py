"""What a detector reports."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Code: TypeAlias = Literal[
    "repeated_groups", "duplicate_rows", "time_order", "response_proxy", "response_encoded"
]
Strength: TypeAlias = Literal["undecided", "faint", "clear", "definite"]


@dataclass(frozen=True)
class Sign:
    """Evidence of a leak, seen without fitting a model.

    An ``undecided`` sign is only a question for the user.
    A ``faint`` sign counts only if it turns out to cost something. A ``definite`` one is a leak
    whatever the model is for. ``key`` is the column whose levels were encoded, or the one that
    best tells repeated records apart.
    """

    code: Code
    columns: tuple[str, ...]
    evidence: str
    strength: Strength
    key: str | None = None
