"""Files that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl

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
