import pytest

from outfold.data.files.reading import read_table
from outfold.options.reading import ReadOptions


@pytest.fixture
def load(tmp_path):
    """Return a function that saves text or bytes as a file and reads it."""

    def load(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, ReadOptions(**options))

    return load


@pytest.fixture
def load_column(load):
    """Return a function that reads some cells as column x, from line 2 of a file."""

    def load_column(cells, between=",", **options):
        rows = [f'r{row}{between}"{cell}"' for row, cell in enumerate(cells)]
        return load("\n".join([f"key{between}x", *rows]), **options)

    return load_column
