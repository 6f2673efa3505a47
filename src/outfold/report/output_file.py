"""A file that the user asked for. Writing it loses nothing of theirs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from outfold.data.files import user_path
from outfold.errors import OutfoldError
from outfold.report.checksums import is_unedited

ADD_OVERWRITE = "add --overwrite (in Python, overwrite=True)"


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
