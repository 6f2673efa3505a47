"""The cache of kernels' machine code on disk, and the only user of Numba's private names.

Cached code is used only if it is whole and was compiled from today's source.
Numba's own cache looks only at a kernel's own file, so it misses a change to anything that the
kernel inlines, and it raises an error for a damaged file.
"""

import ast
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_CHECKSUM_BYTES = 32  # Of SHA-256.


def keep_on_disk(compiled: Any) -> None:
    """Have a function from ``numba.njit`` load and save its machine code."""
    compiled._cache = KernelCache(compiled.py_func)


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache for one kernel, in its usual folder but with files of our own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = f"{function.__module__}.{function.__name__}.{sys.implementation.cache_tag}"
        # Hashed now: by the time it is compiled, an upgrade may have replaced the files.
        source = _source_hash(function.__module__)
        self._cache_file = _KernelFiles(Path(self.cache_path), name, source)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole compiler. Machine code needs only the memory manager.
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk costs only the time to compile again.
            super().save_overload(signature, compiled)


class _KernelFiles:
    """A file for each signature: a checksum of the source and the code together, then the code."""

    def __init__(self, folder: Path, name: str, source_hash: bytes) -> None:
        self._folder, self._name, self._source_hash = folder, name, source_hash

    def load(self, key: Any) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != self._checksum(code):
            return None
        saved_key, compiled = pickle.loads(code)
        return compiled if saved_key == key else None

    def save(self, key: Any, compiled: Any) -> None:
        code = dumps((key, compiled))
        unfinished = self._path(key).with_suffix(f".{os.urandom(6).hex()}")
        try:
            unfinished.write_bytes(self._checksum(code) + code)
            unfinished.replace(self._path(key))
        finally:
            unfinished.unlink(missing_ok=True)

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self._source_hash + code).digest()

    def _path(self, key: Any) -> Path:
        signature, processor, (_, closure) = key
        variant = hashlib.sha256(repr((signature, processor, closure)).encode()).hexdigest()
        return self._folder / f"{self._name}.{variant[:16]}.nbc"


@cache
def _source_hash(module: str) -> bytes:
    """Return a hash of the compiler's version, a module, and all it imports from its package."""
    package = module.partition(".")[0]
    root = Path(sys.modules[package].__path__[0]).parent
    sources: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in sources and name.partition(".")[0] == package:
            sources[name] = _read_source(root.joinpath(*name.split(".")))
            waiting += _imported_names(sources[name])
    versions = (numba.__version__, llvmlite.__version__, np.__version__)
    return hashlib.sha256(repr((versions, sorted(sources.items()))).encode()).digest()


@cache
def _read_source(stem: Path) -> bytes:
    """Return the source of a module or package; nothing if the name is that of a function."""
    files = (stem.with_suffix(".py"), stem / "__init__.py")
    return b"".join(file.read_bytes() for file in files if file.is_file())


@cache
def _imported_names(source: bytes) -> list[str]:
    """Return what a module imports at its top level, which is all that a kernel in it can use."""
    names = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module is not None:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names
