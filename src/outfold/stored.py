"""Fitted models and finished work as plain data. Reading them back runs no code."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Hashable, Mapping
from dataclasses import fields, is_dataclass
from math import isfinite
from typing import Any, BinaryIO, TypeAlias

import numpy as np

Format: TypeAlias = Mapping[type, tuple[str, ...]]
"""The only dataclasses that a file may hold, each with the fields that are kept."""

NOT_STORED = {"stored": False}
"""The metadata of a field that is left out, and so comes back as its default."""
DAMAGE = (
    *(OSError, ValueError, LookupError, TypeError, EOFError, AttributeError, ArithmeticError),
    *(RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error),
)
"""What reading a damaged file may raise."""

_KINDS: dict[str, type] = {}
_MANY = 16  # Items, from which a collection of texts is worth sharing.
_BYTES_PER_VALUE = 12
_MOST_REUSE = 100
_MOST_BYTES = 2**32


class Stored:
    """A dataclass that may be stored as finished work, which only the same release reads."""

    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__] = cls


class Packer:
    """Turns values into what JSON can hold, with their arrays set aside by name.

    An object that occurs twice is stored once. Under a ``format``, so are equal arrays and texts.
    ``size`` is about the number of bytes so far.
    """

    def __init__(self, format: Format | None = None) -> None:
        self.arrays: dict[str, Any] = {}
        self.size = 0
        self._format = format
        self._seen: dict[Hashable, tuple[int, object]] = {}

    def pack(self, value: Any) -> Any:
        """Return the value as plain data."""
        self.size += _BYTES_PER_VALUE
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return [self.pack(item) for item in value]
        if isinstance(value, tuple) and not self._are_many_texts(value):
            return {"tuple": self.pack(list(value))}
        if isinstance(value, frozenset):
            return {"set": self.pack(sorted(value, key=str))}
        if isinstance(value, slice):
            return {"slice": self.pack([value.start, value.stop])}
        if isinstance(value, Mapping):
            return self._pack_mapping(value)
        return self._pack_shared(value)

    def _are_many_texts(self, values: tuple[Any, ...]) -> bool:
        return self._format is not None and len(values) >= _MANY and {*map(type, values)} == {str}

    def _pack_mapping(self, value: Mapping[Any, Any]) -> Any:
        keys, values = tuple(value), list(value.values())
        if self._are_many_texts(keys) and {*map(type, values)} == {float}:
            return {"numbers": self.pack([keys, np.array(values)])}
        return {"pairs": self.pack([list(pair) for pair in value.items()])}

    def _identity(self, value: Any) -> Hashable:
        if isinstance(value, tuple):
            return value
        if self._format is not None and isinstance(value, np.ndarray):
            return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()
        return id(value)

    def _pack_shared(self, value: Any) -> Any:
        if (identity := self._identity(value)) in self._seen:
            return {"same": self._seen[identity][0]}
        packed: dict[str, Any]
        if isinstance(value, tuple):
            self.size += _BYTES_PER_VALUE * len(value)
            packed = {"texts": list(value)}
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.size += value.nbytes
            self.arrays[name := f"array{len(self.arrays)}"] = value
            packed = {"array": name}
        else:
            kept = {name: self.pack(getattr(value, name)) for name in self._kept_fields(value)}
            packed = {type(value).__name__: kept}
        self._seen[identity] = len(self._seen), value
        return packed

    def _kept_fields(self, value: Any) -> tuple[str, ...]:
        if self._format is not None and type(value) in self._format:
            return self._format[type(value)]
        if self._format is None and isinstance(value, Stored) and is_dataclass(value):
            return tuple(f.name for f in fields(value) if f.init and f.metadata != NOT_STORED)
        raise TypeError(f"{type(value).__name__} cannot be stored.")

    def write(self, file: BinaryIO, packed: Any) -> None:
        """Write what was packed as one archive of arrays and JSON."""
        text = json.dumps(packed, allow_nan=False).encode()
        save = np.savez if self._format is None else np.savez_compressed
        save(file, json=np.frombuffer(text, dtype=np.uint8), **self.arrays)


class Unpacker:
    """Turns what a ``Packer`` made back into values. Damaged data raises one of ``DAMAGE``."""

    def __init__(self, format: Format | None = None) -> None:
        self._format = format
        self._kinds = _KINDS if format is None else {kind.__name__: kind for kind in format}
        self._arrays: Mapping[str, Any] = {}
        self._seen = list[tuple[Any, int]]()
        self._written = self._expanded = 0

    def read(self, file: BinaryIO) -> Any:
        """Return the value in an archive."""
        with np.load(file, allow_pickle=False) as arrays:
            if self._format and sum(one.file_size for one in arrays.zip.infolist()) > _MOST_BYTES:
                raise ValueError("It unpacks to more than any run holds.")
            self._arrays = arrays
            return self._unpack(json.loads(arrays["json"].tobytes()))

    def check(self, value: Any) -> None:
        """Raise an error if an object that has just been made is not sound."""

    def _unpack(self, data: Any) -> Any:
        self._written += 1
        self._expanded += 1
        if isinstance(data, list):
            return [self._unpack(item) for item in data]
        if not isinstance(data, dict):
            return data
        ((kind, content),) = data.items()
        if kind == "same":
            value, size = self._seen[content]
            self._expanded += size
            return value
        if kind == "slice":
            return slice(*content)
        if kind == "numbers":
            keys, values = self._unpack(content)
            return dict(zip(keys, values.tolist(), strict=True))
        if plain := {"float": float, "tuple": tuple, "set": frozenset, "pairs": dict}.get(kind):
            return plain(self._unpack(content))
        start = self._expanded
        value = self._unpack_shared(kind, content)
        # Parts that each hold the last one twice would take for ever to walk.
        if self._expanded - start > _MOST_REUSE * self._written:
            raise ValueError("Its parts hold each other too many times.")
        self._seen.append((value, self._expanded - start))
        return value

    def _unpack_shared(self, name: str, content: Any) -> Any:
        if name == "array":
            return self._arrays[content]
        if name == "texts":
            return tuple(content)
        kind = self._kinds[name]
        # A field that an earlier format lacks takes its default, and fails if it has none.
        if self._format is not None and not content.keys() <= set(self._format[kind]):
            raise ValueError(f"{name} has other fields.")
        value = kind(**{field: self._unpack(one) for field, one in content.items()})
        self.check(value)
        return value


def write_stored(file: BinaryIO, value: object) -> None:
    """Write the value as one archive of arrays and JSON."""
    packer = Packer()
    packer.write(file, packer.pack(value))


def read_stored(file: BinaryIO) -> Any:
    """Return what ``write_stored`` wrote, or None if it is damaged."""
    try:
        return Unpacker().read(file)
    except DAMAGE:
        return None
