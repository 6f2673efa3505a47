"""Reading data files as people save them."""

from outfold.data.files.paths import user_path
from outfold.data.files.reading import read_table

__all__ = ["read_table", "user_path"]
