"""The sizes past which a file is refused before it can exhaust memory."""

from outfold.errors import DataError

MAX_BYTES = 2 * 10**9
MAX_CELLS = 200_000_000
MAX_COLUMNS = 100_000
MAX_EXPANSION = 200
ALWAYS_UNPACKED = 50 * 10**6


def unpacked_limit(packed: int) -> int:
    """Return how many bytes a compressed file of ``packed`` bytes may hold."""
    return min(MAX_BYTES, max(ALWAYS_UNPACKED, MAX_EXPANSION * packed))


def check_unpacked(packed: int, unpacked: int) -> None:
    """Refuse a gzip file or workbook that expands further than real data does."""
    if unpacked > unpacked_limit(packed):
        raise DataError(
            f"It expands from {packed:,} bytes to more than {unpacked_limit(packed):,}, the limit "
            "for a file of its size. If it is sound, save it as plain CSV or as Parquet."
        )


def check_shape(rows: int, columns: int) -> None:
    """Refuse a table with too many columns or cells."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise DataError(
            f"It spans {rows:,} rows and {columns:,} columns; the limits are {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Remove stray cells and what the study does not use."
        )
