"""The public names, read from ``__init__.pyi`` so that type checkers and Python share one list."""

import ast
from importlib import import_module
from pkgutil import get_data
from typing import Any

HOMES: dict[str, str] = {
    imported.name: str(statement.module)
    for statement in ast.parse(get_data("outfold", "__init__.pyi") or b"").body
    if isinstance(statement, ast.ImportFrom)
    for imported in statement.names
}
"""The module that defines each name."""


def public_object(name: str) -> Any:
    """Return what a public name stands for, importing its module."""
    return getattr(import_module(HOMES[name]), name)
