"""Files that appear whole or not at all, and that replace only what outfold wrote."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl

from outfold.data.files import user_path
from outfold.errors import OutfoldError

UNFINISHED = ".outfold-unfinished-"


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


def check_writable(path: Path, is_ours: Callable[[Path], bool], *inputs: object) -> None:
    """Refuse a path that cannot be written, is one of ``inputs``, or holds another's file."""
    files = [user_path(own) for own in inputs if isinstance(own, str | os.PathLike)]
    try:
        fault = _fault(path, is_ours, files)
    except (OSError, RuntimeError) as error:
        fault = f"{getattr(error, 'strerror', error)}. Choose another path"
    if fault:
        raise OutfoldError(f"Cannot write {str(path)!r}: {fault}.")


def _fault(path: Path, is_ours: Callable[[Path], bool], inputs: list[Path]) -> str | None:
    folder = path.resolve().parent
    if not folder.is_dir():
        return f"there is no folder {str(path.parent)!r}. Create it, or choose another"
    if not os.access(folder, os.W_OK):
        return "its folder is read-only. Choose another"
    if not path.exists():
        return None
    if not path.is_file():
        return "it is not a file. Choose another name"
    if any(own.exists() and path.samefile(own) for own in inputs):
        return "it is the input data. Choose another name"
    if path.stat().st_size and not is_ours(path):
        return "a file is there that outfold did not write. Move it, or choose another name"
    return None if os.access(path, os.W_OK) else "it is read-only. Choose another name"
