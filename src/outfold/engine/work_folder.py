"""The part of a saved run that holds finished work, and the lock that keeps it to one process."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from outfold.data.files import user_path
from outfold.engine.records import read_record, write_record
from outfold.errors import OutfoldError

WORK, LOCK, MARKER = "work", "lock", "outfold-work.json"


class SaveError(OutfoldError):
    """Finished work cannot be saved."""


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
