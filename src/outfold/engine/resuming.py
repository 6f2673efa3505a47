"""Saving a run's work as it ends, and taking it up again if nothing behind it has changed.

Work is kept as arrays and JSON, so reading it runs no code. A lock keeps it to one process.
"""

import hashlib
import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from outfold.base.errors import OutfoldError
from outfold.base.private_names import settings_outside_params
from outfold.base.serialization import read_stored, write_stored
from outfold.data.files.reading import user_path
from outfold.engine.learner import Learner, columns_of
from outfold.engine.outcome import MOST_KEPT_FITS, WorkRecord
from outfold.engine.refit import Shared
from outfold.folds.scheme import Scheme

_SECONDS_PER_FILE = 0.5  # Quick records share a file, so a crash can lose this much work.

_LIBRARIES = ("outfold", "numpy", "scipy", "scikit-learn")  # A new release voids saved work.

WORK, LOCK, MARKER = "work", "lock", "outfold-work.json"


@dataclass(frozen=True)
class WorkFolder:
    """Records by key and name. A key stands for everything that its records depend on."""

    path: Path

    def save(self, key: str, name: str, value: object) -> None:
        """Store a record, replacing any of that name."""
        with explain_refusals(self.path.parent):
            (self.path / key).mkdir(exist_ok=True)
            write_record(self.path / key / f"{name}.npz", value)

    def load(self, key: str, name: str) -> Any:
        """Return a record, or None if there is no sound one."""
        return read_record(self.path / key / f"{name}.npz")

    def names(self, key: str) -> list[str]:
        """Return the names of a key's records."""
        return sorted(path.stem for path in (self.path / key).glob("*.npz"))


class Journal:
    """One run's records, under a key for each model.

    Without a ``folder`` it keeps nothing. Failures are never kept, as their cause may pass.
    """

    def __init__(
        self, folder: WorkFolder | None, learners: Sequence[Learner], shared: Shared
    ) -> None:
        keys = work_keys(learners, replace(shared, configuration=None)) if folder else []
        self._folder, self._shares_files = folder, shared.folds.count > MOST_KEPT_FITS
        self._keys = {index: key for index, key in enumerate(keys) if key is not None}
        self._unsaved: dict[int, list[WorkRecord]] = defaultdict(list)
        self._last_save = time.monotonic()

    def saved(self) -> Iterator[tuple[int, WorkRecord]]:
        """Yield what earlier runs finished, with the position of its model."""
        if self._folder is None:
            return
        for index, key in self._keys.items():
            files = [self._folder.load(key, name) for name in self._folder.names(key)]
            # The route that was tried first gives the model's method, so it is read first.
            for records in sorted(filter(None, files), key=lambda file: not file[0].is_left_out):
                yield from ((index, record) for record in records)

    def save(self, index: int, record: WorkRecord) -> None:
        """Save one record. Where splits are very many, quick ones share a file."""
        is_empty = not (len(record.splits) or record.declined)
        has_failure = any(fit.failure for fit in record.fits.values())
        if index not in self._keys or is_empty or has_failure:
            return
        self._unsaved[index].append(record)
        if not self._shares_files or time.monotonic() - self._last_save > _SECONDS_PER_FILE:
            self.flush()

    def flush(self) -> None:
        """Save any records that were waiting to share a file."""
        unsaved, self._unsaved, self._last_save = self._unsaved, defaultdict(list), time.monotonic()
        for index, records in unsaved.items():
            assert self._folder is not None
            first = records[0]
            name = f"{first.method}-{first.splits[0]}" if len(first.splits) else "declined"
            self._folder.save(self._keys[index], name, records)


class UnknownIdentityError(Exception):
    """The value could behave differently next time without looking any different."""


class Digest:
    """A hash of values by their content. ``markers`` gathers the columns that schemes read."""

    def __init__(self, *values: object) -> None:
        self._hash, self.markers = hashlib.sha256(), set[str]()
        self.add(values)

    def __str__(self) -> str:
        return self._hash.hexdigest()

    def add(self, value: Any) -> None:
        """Take in a value, or raise ``UnknownIdentityError``."""
        kind = type(value)
        if value is None or kind in (bool, int, float, complex, str, bytes, range, slice):
            self._write(kind.__name__, repr(value))
        elif isinstance(value, str) and _is_ours(kind):
            self._write(kind.__qualname__, value)
        elif kind is np.ndarray or isinstance(value, np.generic):
            self._add_array(np.asarray(value))
        elif kind in (list, tuple) or (isinstance(value, tuple) and _is_ours(kind)):
            self._add_all(kind.__name__, value)
        elif kind in (set, frozenset):
            self._add_all("set", sorted(str(Digest(item)) for item in value))
        elif isinstance(value, Mapping) and (kind is dict or _origin(kind)):
            self._add_all("mapping", value.items())
        # A model inside a pipeline is an estimator like any other, and may hold the user's code.
        elif is_dataclass(value) and _is_ours(kind) and not hasattr(value, "get_params"):
            if getattr(value, "keeps_a_fit", False):
                raise UnknownIdentityError("its fitted part")
            self.markers.update(value.markers() if isinstance(value, Scheme) else ())
            given = (getattr(value, field.name) for field in fields(value) if field.init)
            self._add_all(kind.__qualname__, given)
        else:
            self._add_all("foreign", _describe(value))

    def _write(self, *texts: str) -> None:
        self._hash.update(repr(texts).encode(errors="backslashreplace"))

    def _add_all(self, name: str, values: Iterable[object]) -> None:
        self._write("open", name)
        for value in values:
            self.add(value)
        self._write("close")

    def _add_array(self, array: Any) -> None:
        self._write("array", str(array.dtype), str(array.shape))
        if array.dtype.hasobject:
            self.add(array.tolist())
        else:
            self._hash.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "outfold"


def _origin(named: Any) -> tuple[str, str, str]:
    """Return the module, name and release of a class or function from an installed package."""
    module = getattr(named, "__module__", None) or ""
    name = getattr(named, "__qualname__", None) or getattr(named, "__name__", "")
    package = sys.modules.get(module.partition(".")[0])
    folders = Path(getattr(package, "__file__", None) or "").parts
    installed = "site-packages" in folders or "dist-packages" in folders
    if getattr(sys.modules.get(module), name, None) is named:
        if module == "builtins":
            return module, name, ""
        if installed and (release := getattr(package, "__version__", None)):
            return module, name, str(release)
    raise UnknownIdentityError(name or type(named).__name__)


def _describe(value: Any) -> Sequence[object]:
    """Return what settles the behaviour of another library's object."""
    if isinstance(value, type) or (callable(value) and hasattr(value, "__name__")):
        return _origin(value)
    if isinstance(value, np.dtype):
        return [str(value)]
    if isinstance(value, pl.DataType):  # A categorical's name for its levels can be random.
        return ["categorical" if isinstance(value, pl.Categorical) else repr(value)]
    origin = _origin(type(value))
    if origin[0].startswith("pandas") and hasattr(value, "construct_array_type"):
        levels = getattr(value, "categories", None)
        return [repr(value), None if levels is None else [*map(repr, levels)]]
    if origin[0].startswith("scipy.sparse") and value.format == "csr":
        return [origin, value.shape, value.data, value.indices, value.indptr]
    if hasattr(value, "get_params") and _is_cloned_afresh(value):
        from sklearn import get_config

        output, requests = settings_outside_params(value)
        return [origin, value.get_params(deep=False), output, requests, get_config()]
    if origin[0].startswith("sklearn.model_selection") and hasattr(value, "get_n_splits"):
        return [origin, vars(value)]
    raise UnknownIdentityError(origin[1])


def _is_cloned_afresh(estimator: Any) -> bool:
    """Return whether a clone keeps only the parameters; a frozen estimator's keeps its fit."""
    clone = getattr(type(estimator), "__sklearn_clone__", None)
    return clone is None or clone.__qualname__.startswith("BaseEstimator.")


@cache
def releases() -> tuple[str, ...]:
    """Return the versions of the libraries on which saved work depends."""
    from importlib.metadata import version

    return tuple(map(version, _LIBRARIES))


def unknown_part(*values: object) -> str | None:
    """Return the name of a part of the values whose identity cannot be established, if any."""
    try:
        Digest(*values)
    except UnknownIdentityError as unknown:
        return str(unknown)
    except RecursionError:
        return "an object that holds itself"
    return None


def work_keys(learners: Sequence[Learner], shared: Shared) -> list[str | None]:
    """Return the key of each model's work; None for one that must always be computed again.

    A key covers only the columns that its model reads, so other models can come and go.
    """
    data, features = shared.data, shared.data.features
    bare = replace(features, columns={}, incomplete=frozenset())
    rows = replace(data, features=bare, markers={})
    if unknown_part(shared.setting):
        return [None] * len(learners)
    common = Digest(releases(), replace(shared, data=rows))

    @cache
    def column(name: str) -> str:
        return str(Digest(name, features.columns[name], name in features.incomplete))

    def key(learner: Learner) -> str:
        digest = Digest(str(common), learner, [*map(column, columns_of([learner]))])
        digest.add([data.markers.get(name) for name in sorted(digest.markers | common.markers)])
        return str(digest)[:32]

    return [None if unknown_part(learner) else key(learner) for learner in learners]


class SaveError(OutfoldError):
    """Finished work cannot be saved."""


@contextmanager
def lock_folder(out: Path) -> Iterator[None]:
    """Keep other processes from writing to a run's folder, which is created if need be.

    The operating system holds the lock, so it ends with this process however that ends.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(out / LOCK, blocking=False)
    with explain_refusals(out):
        out.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise SaveError(
                f"Another outfold process is using {str(out)!r}. Wait for it to end, or choose "
                "another folder."
            ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def claim_folder(out: str | PathLike[str]) -> Iterator[WorkFolder]:
    """Yield the work folder of ``out``, which no other process may use meanwhile."""
    out = user_path(out)
    with lock_folder(out):
        marker = out / WORK / MARKER
        with explain_refusals(out):
            marker.parent.mkdir(exist_ok=True)
            if not marker.exists() or not marker.stat().st_size:
                marker.write_text(json.dumps({"holds": "finished work, for resuming a study"}))
        yield WorkFolder(out / WORK)


@contextmanager
def explain_refusals(out: Path) -> Iterator[None]:
    """Turn a failure to write in a run's folder into an error with a remedy."""
    try:
        yield
    except OSError as error:
        raise SaveError(
            f"Cannot save work in {str(out)!r}: {error.strerror or error}. What was saved is safe. "
            "Free some space or fix the folder, and run the same command to continue."
        ) from error


def write_record(path: Path, value: object) -> None:
    """Write the file whole or not at all."""
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            write_stored(file, value)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_record(path: Path) -> Any:
    """Return what was written, or None if the file is absent or damaged."""
    try:
        with path.open("rb") as file:
            return read_stored(file)
    except OSError:
        return None
