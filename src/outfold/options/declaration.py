"""How an option is declared: its type, its help, and where ``--help`` lists it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any


class Section(StrEnum):
    """The headings of a command's help, in order."""

    MODELS = "Models"
    ROLES = "Roles of columns, and rows to use"
    FOLDS = "Folds"
    SCORING = "Scoring"
    OUTPUT = "Output"
    READING = "Reading files (only if a message asks for it)"
    RUNNING = "Speed"


@dataclass(frozen=True)
class Declaration:
    """How an option is typed and explained.

    ``kind`` is its type on the command line and in a study file; None if only Python has it.
    ``flag`` is for a flag that is not the option's name. ``check`` takes a value and the flag, and
    returns the value as the study uses it. An option that is not ``recorded`` cannot change a
    result, so saved runs leave it out. ``accepts`` is its type as a keyword in Python, if that is
    wider than its field's. After changing an option, run ``python tests/keywords.py``.
    """

    section: Section
    kind: Any
    placeholder: str | None
    help: str
    check: Callable[[Any, str], Any] | None = None
    flag: str | None = None
    recorded: bool = True
    accepts: Any = None


def option(
    section: Section, default: Any, kind: Any, placeholder: str | None, text: str, **rest: Any
) -> Any:
    """Return a dataclass field that declares an option."""
    declaration = Declaration(section, kind, placeholder, text, **rest)
    return field(default=default, metadata={Declaration: declaration})


def declarations(*classes: type) -> dict[str, Declaration]:
    """Return the options that the dataclasses declare, by name."""
    return {
        attribute.name: attribute.metadata[Declaration]
        for owner in classes
        for attribute in fields(owner)
        if Declaration in attribute.metadata
    }


def flag_of(name: str, declaration: Declaration) -> str:
    """Return the option as it is typed on the command line."""
    return declaration.flag or f"--{name.replace('_', '-')}"
