"""Finished work as one file of arrays and JSON. Reading it runs no code."""

import json
import os
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from outfold.engine.learner import Coefficients, Remark
from outfold.engine.outcome import FoldFit, OutOfFold
from outfold.solvers.likelihood import Likelihood

_KINDS = {kind.__name__: kind for kind in (Coefficients, FoldFit, Likelihood, OutOfFold, Remark)}


def write_record(path: Path, value: object) -> None:
    """Write the file whole or not at all."""
    arrays: dict[str, Any] = {}
    text = json.dumps(_encode(value, arrays))
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            np.savez(file, json=np.frombuffer(text.encode(), dtype=np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_record(path: Path) -> Any:
    """Return what was written, or None if the file is absent or damaged."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return _decode(json.loads(arrays["json"].tobytes()), arrays)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        return None


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"pairs": _encode([list(pair) for pair in value.items()], arrays)}
    if (kind := type(value).__name__) in _KINDS:
        return {kind: {f.name: _encode(getattr(value, f.name), arrays) for f in fields(value)}}
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content]
    if kind in ("tuple", "pairs"):
        return (tuple if kind == "tuple" else dict)(_decode(content, arrays))
    return _KINDS[kind](**{name: _decode(own, arrays) for name, own in content.items()})
