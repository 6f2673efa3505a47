"""Fitted models and finished work as plain data. Reading them back runs no code."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from math import isfinite
from typing import Any, BinaryIO

import numpy as np

_KINDS: dict[str, type] = {}
NOT_STORED = {"stored": False}
"""The metadata of a field that is left out, and so comes back as its default."""


class Stored:
    """A dataclass that may be stored. Its name and its fields' are then part of the format."""

    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__] = cls


class Packer:
    """Turns values into what JSON can hold, with their arrays set aside by name.

    An object that occurs twice is stored once.
    """

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self._seen: dict[int, tuple[int, object]] = {}

    def pack(self, value: Any) -> Any:
        """Return the value as plain data."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return [self.pack(item) for item in value]
        if isinstance(value, tuple | frozenset):
            kind = "tuple" if isinstance(value, tuple) else "set"
            return {kind: self.pack(list(value) if kind == "tuple" else sorted(value, key=str))}
        if isinstance(value, slice):
            return {"slice": self.pack([value.start, value.stop])}
        if isinstance(value, Mapping):
            return {"pairs": self.pack([list(pair) for pair in value.items()])}
        return self._pack_object(value)

    def _pack_object(self, value: Any) -> Any:
        if id(value) in self._seen:
            return {"same": self._seen[id(value)][0]}
        packed: dict[str, Any]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.arrays[name := f"array{len(self.arrays)}"] = value
            packed = {"array": name}
        elif isinstance(value, Stored) and is_dataclass(value):
            names = [one.name for one in fields(value) if one.init and one.metadata != NOT_STORED]
            packed = {
                type(value).__name__: {name: self.pack(getattr(value, name)) for name in names}
            }
        else:
            raise TypeError(f"{type(value).__name__} cannot be stored.")
        self._seen[id(value)] = len(self._seen), value
        return packed


class Unpacker:
    """Turns what a ``Packer`` made back into values."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays, self._seen = arrays, list[Any]()

    def unpack(self, data: Any) -> Any:
        """Return the value. Damaged data raises ``KeyError``, ``TypeError`` or ``ValueError``."""
        if isinstance(data, list):
            return [self.unpack(item) for item in data]
        if not isinstance(data, dict):
            return data
        ((kind, content),) = data.items()
        if kind == "same":
            return self._seen[content]
        if kind == "slice":
            return slice(*content)
        if plain := {"float": float, "tuple": tuple, "set": frozenset, "pairs": dict}.get(kind):
            return plain(self.unpack(content))
        if kind == "array":
            value = self._arrays[content]
        else:
            value = _KINDS[kind](**{name: self.unpack(one) for name, one in content.items()})
        self._seen.append(value)
        return value


def write_stored(file: BinaryIO, value: object) -> None:
    """Write the value as one archive of arrays and JSON."""
    packer = Packer()
    text = json.dumps(packer.pack(value), allow_nan=False)
    np.savez(file, json=np.frombuffer(text.encode(), dtype=np.uint8), **packer.arrays)


def read_stored(file: BinaryIO) -> Any:
    """Return what ``write_stored`` wrote, or None if it is damaged."""
    try:
        with np.load(file, allow_pickle=False) as arrays:
            return Unpacker(arrays).unpack(json.loads(arrays["json"].tobytes()))
    except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile):
        return None
