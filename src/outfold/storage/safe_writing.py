"""Writing a file whole or not at all, and never over one that the user made or changed."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import polars as pl

from outfold.base.errors import OutfoldError
from outfold.data.files.reading import user_path
from outfold.report.checksums import is_unedited

UNFINISHED = ".outfold-unfinished-"

ADD_OVERWRITE = "add --overwrite (in Python, overwrite=True)"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of ``path`` once it is complete."""
    target = path.resolve()
    temporary = target.with_name(f"{UNFINISHED}{os.urandom(6).hex()}")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except (OSError, pl.exceptions.ComputeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise OutfoldError(
            f"Cannot write {str(path)!r}: {cause}. Any earlier file there is unchanged."
        ) from None
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


@dataclass(frozen=True)
class OutputFile:
    """A path to write. It may replace outfold's own output, as long as that is unedited.

    With ``overwrite`` it may replace any file but one of ``inputs``, in which anything that is not
    a path is ignored.
    """

    path: Path
    inputs: Sequence[object] = ()
    overwrite: bool = False

    def check(self) -> None:
        """Refuse a path that cannot or must not be written."""
        try:
            fault = self._fault()
        except (OSError, RuntimeError) as error:
            fault = f"{getattr(error, 'strerror', error)}. Choose another path"
        if fault:
            raise OutfoldError(f"Cannot write {str(self.path)!r}: {fault}.")

    def _fault(self) -> str | None:
        path, folder = self.path, self.path.resolve().parent
        if not folder.is_dir():
            return f"there is no folder {str(path.parent)!r}. Create it, or choose another"
        if not os.access(folder, os.W_OK):
            return "its folder is read-only. Choose another"
        if not path.exists():
            return None
        if not path.is_file():
            return "it is not a file. Choose another name"
        if self._is_an_input():
            return "it is the input data. Choose another name"
        if not os.access(path, os.W_OK):
            return "it is read-only. Choose another name"
        if self.overwrite or path.stat().st_size == 0 or is_unedited(path):
            return None
        return (
            "a file is there that has been edited, or that this version of outfold did not write. "
            f"Move it, choose another name, or {ADD_OVERWRITE}"
        )

    def _is_an_input(self) -> bool:
        paths = [user_path(given) for given in self.inputs if isinstance(given, str | os.PathLike)]
        return any(path.exists() and self.path.samefile(path) for path in paths)
