"""Objects as plain data, from which reading runs no code.

A final model must open in every later release, so each of its parts has a tag and keys of its own,
which ``stored_as`` declares. Finished work, kept for resuming, is read only by the release that
wrote it, so it goes by the names of its classes and fields.
"""

import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from math import isfinite
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

NOT_STORED = {"stored": False}
"""The metadata of a field that finished work leaves out, and so comes back as its default."""
DAMAGE = (
    *(OSError, ValueError, LookupError, TypeError, EOFError, AttributeError, ArithmeticError),
    *(RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error),
)
"""What reading a damaged file may raise."""

_Class = TypeVar("_Class", bound=type)
_WORK_CLASSES: dict[str, type] = {}
# How many times larger than the file a value may be, once its shared parts are spelled out.
# Parts that each hold the last one twice would take for ever to walk.
MOST_REUSE = 100


class StoredForm(NamedTuple):
    """How a part of a final model is stored: its ``tag``, and the attribute behind each key."""

    tag: str
    dataclass: type
    attributes: Mapping[str, str]


FORMS: dict[str, StoredForm] = {}
"""Every part that a stored model may hold, by its tag."""


def stored_as(tag: str, /, **attributes: str) -> Callable[[_Class], _Class]:
    """Return a decorator that lets a dataclass be part of a saved run's models.

    Each keyword is a key in users' files, and its value is the attribute that the key holds, as
    in ``@stored_as("clip", low="floor", high="ceiling")``. A dotted attribute reaches into a field
    that is itself a dataclass. A field with no key comes back as its default.

    Once released, the tag and keys never change. The class and its attributes may.
    """

    def declare(dataclass: _Class) -> _Class:
        if tag in FORMS:
            raise ValueError(f"The tag {tag!r} is taken by {FORMS[tag].dataclass.__name__}.")
        FORMS[tag] = StoredForm(tag, dataclass, attributes)
        return dataclass

    return declare


class Stored:
    """A dataclass that may be stored as finished work."""

    def __init_subclass__(cls) -> None:
        _WORK_CLASSES[cls.__name__] = cls


class _Packer:
    """Turns work into what JSON can hold, with its arrays set aside and each object stored once."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        # Each object is held beside its number, so that no other can take its ``id``.
        self._shared: dict[int, tuple[int, object]] = {}

    def pack(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return [self.pack(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.pack(list(value))}
        if isinstance(value, frozenset):
            return {"set": self.pack(sorted(value, key=str))}
        if isinstance(value, slice):
            return {"slice": self.pack([value.start, value.stop])}
        if isinstance(value, Mapping):
            return {"pairs": self.pack([list(pair) for pair in value.items()])}
        return self._pack_shared(value)

    def _pack_shared(self, value: Any) -> Any:
        if id(value) in self._shared:
            return {"same": self._shared[id(value)][0]}
        packed: dict[str, Any]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            name = f"array{len(self.arrays)}"
            self.arrays[name] = value
            packed = {"array": name}
        elif isinstance(value, Stored) and is_dataclass(value):
            kept = (field for field in fields(value) if field.init and field.metadata != NOT_STORED)
            content = {field.name: self.pack(getattr(value, field.name)) for field in kept}
            packed = {type(value).__name__: content}
        else:
            raise TypeError(f"{type(value).__name__} cannot be stored.")
        self._shared[id(value)] = len(self._shared), value
        return packed


class _Unpacker:
    """Turns what a ``_Packer`` made back into values. Damaged data raises one of ``DAMAGE``."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays = arrays
        self._shared = list[tuple[Any, int]]()
        self._written = self._expanded = 0

    def unpack(self, data: Any) -> Any:
        self._written += 1
        self._expanded += 1
        if isinstance(data, list):
            return [self.unpack(item) for item in data]
        if not isinstance(data, dict):
            return data
        ((kind, content),) = data.items()
        if kind == "same":
            value, size = self._shared[content]
            self._expanded += size
            return value
        if kind == "slice":
            return slice(*content)
        if plain := {"float": float, "tuple": tuple, "set": frozenset, "pairs": dict}.get(kind):
            return plain(self.unpack(content))
        start = self._expanded
        if kind == "array":
            value = self._arrays[content]
        else:
            value = _WORK_CLASSES[kind](**{name: self.unpack(content[name]) for name in content})
        if self._expanded - start > MOST_REUSE * self._written:
            raise ValueError("Its parts hold each other too many times.")
        self._shared.append((value, self._expanded - start))
        return value


def write_stored(file: BinaryIO, value: object) -> None:
    """Write finished work as one archive of arrays and JSON."""
    packer = _Packer()
    text = json.dumps(packer.pack(value), allow_nan=False).encode()
    np.savez(file, json=np.frombuffer(text, dtype=np.uint8), **packer.arrays)


def read_stored(file: BinaryIO) -> Any:
    """Return what ``write_stored`` wrote, or None if it is damaged."""
    try:
        with np.load(file, allow_pickle=False) as arrays:
            return _Unpacker(arrays).unpack(json.loads(arrays["json"].tobytes()))
    except DAMAGE:
        return None
