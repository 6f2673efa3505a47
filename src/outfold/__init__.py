"""Cross-validation that is right by default: which model predicts best, and how sure you can be."""

from importlib import import_module
from typing import Any

from outfold.base import public_names

__all__ = list(public_names.HOMES)


def __getattr__(name: str) -> Any:
    # Names load on first use, so that `outfold --help` imports no numerical library.
    if name == "__version__":
        return import_module("importlib.metadata").version("outfold")
    if name not in public_names.HOMES:
        raise AttributeError(f"module 'outfold' has no attribute {name!r}")
    return public_names.public_object(name)


def __dir__() -> list[str]:
    return sorted(__all__)
