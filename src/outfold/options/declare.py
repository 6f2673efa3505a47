"""Declaring an option as a field of a dataclass, with all that the command needs to offer it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Declaration:
    """How an option is typed and explained.

    ``kind`` is its type on the command line and in a study file; None if only Python has it.
    ``flag`` is for a flag that is not the option's name. ``check`` takes a value and the flag, and
    returns the value as the study uses it. An option that is not ``recorded`` cannot change a
    result, so saved runs leave it out. ``accepts`` is its type as a keyword in Python, if that is
    wider than its field's. After changing an option, run ``python tests/keywords.py``.
    """

    kind: Any
    placeholder: str | None
    help: str
    check: Callable[[Any, str], Any] | None = None
    flag: str | None = None
    recorded: bool = True
    accepts: Any = None


def option(default: Any, kind: Any, placeholder: str | None, text: str, **rest: Any) -> Any:
    """Return a dataclass field that declares an option."""
    return field(
        default=default, metadata={Declaration: Declaration(kind, placeholder, text, **rest)}
    )


def declarations(*classes: type) -> dict[str, Declaration]:
    """Return the options that the dataclasses declare, by name."""
    declared = (one for owner in classes for one in fields(owner) if Declaration in one.metadata)
    return {one.name: one.metadata[Declaration] for one in declared}


def flag_of(name: str, declaration: Declaration) -> str:
    """Return the option as it is typed on the command line."""
    return declaration.flag or f"--{name.replace('_', '-')}"
