"""Paths as users type them."""

import os
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """Return the path with ``~`` as the home folder. A name such as ``~old.csv`` is kept."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises for such a name.
