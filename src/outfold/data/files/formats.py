"""Telling a file's format from its first bytes, and the sizes past which it is refused."""

import re
from typing import Literal, TypeAlias

from outfold.base.errors import DataError

Statistical: TypeAlias = Literal["dta", "sav", "por", "sas7bdat", "xport"]
Format: TypeAlias = Literal["text", "parquet", "xlsx"] | Statistical

_READ: dict[Format, bytes] = {
    "parquet": rb"PAR1.*\x00",
    "xlsx": rb"PK\x03\x04",
    # Before Stata 13: the release, the byte order, 1, a byte that is unused, and two counts.
    "dta": rb"<stata_dta>|[\x66-\x73][\x00-\x02]\x01.*\x00",
    "sav": rb"\$FL[23]@",
    "por": rb".{40}ASCII SPSS PORT FILE",
    "sas7bdat": rb"\x00{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
_SAVE = "Save the table as CSV, xlsx or Parquet."
_FROM_R = "In R, save the table with write.csv(table, 'table.csv', row.names = FALSE)."
_UNPACK = "Unpack it first: only gzip is read as it is."
_REFUSED = {
    rb"\xd0\xcf\x11\xe0": "an xls or password-protected workbook. Save it as plain xlsx.",
    rb"RD[ABX][23]\n": f"an R data file (RData). {_FROM_R}",
    rb"X\n\x00\x00\x00[\x02\x03]|B\n[\x02\x03]\x00\x00\x00|A\n[23]\n[0-9]{6}\n[0-9]{6}\n": (
        f"an R data file (RDS). {_FROM_R}"
    ),
    rb"BZh[1-9]1AY&SY": f"packed with bzip2, as some R data files are. {_UNPACK} {_FROM_R}",
    rb"\xfd7zXZ\x00": f"packed with xz, as some R data files are. {_UNPACK} {_FROM_R}",
    rb"\x28\xb5\x2f\xfd": f"packed with Zstandard. {_UNPACK}",
    rb"7z\xbc\xaf\x27\x1c": f"a 7-Zip archive. {_UNPACK}",
    rb"Rar!\x1a\x07": f"a RAR archive. {_UNPACK}",
    rb".{257}ustar[ \x00]": f"a tar archive. {_UNPACK}",
    rb"ARROW1\x00|FEA1\x00": f"an Arrow or Feather file. {_SAVE}",
    rb"ORC[\x00-\x1f].*\x00": f"an ORC file. {_SAVE}",
    rb"Obj\x01": f"an Avro file. {_SAVE}",
    rb"\x89HDF": f"an HDF5 file. {_SAVE}",
    rb"MATLAB [0-9.]+ MAT-file": f"a MATLAB file. {_SAVE}",
    rb"\x93NUMPY": f"a NumPy file. {_SAVE}",
    rb"\x80[\x02-\x05]": f"a Python pickle. {_SAVE}",
    rb"SQLite format 3\x00": f"an SQLite database. {_SAVE}",
    rb".{8}DUCK[\x00-\xff]\x00": f"a DuckDB database. {_SAVE}",
    rb"\x00\x01\x00\x00Standard (?:Jet|ACE)": f"an Access database. {_SAVE}",
    rb"%PDF-": f"a PDF document. {_SAVE}",
}
_HEAD_BYTES = 1000  # Every signature lies within these.

# These bound the memory that a file can ask for, whatever it claims to hold.
MAX_BYTES = 2 * 10**9
MAX_CELLS = 200_000_000
MAX_COLUMNS = 100_000
MAX_EXPANSION = 200  # Unpacked bytes for each packed one.
ALWAYS_UNPACKED = 50 * 10**6  # So many bytes are harmless, however tightly they were packed.


def format_of(data: bytes) -> Format:
    """Return the format of a file that starts with these bytes, refusing one that is not read."""
    head = data[:_HEAD_BYTES]
    for name, signature in _READ.items():
        if re.match(signature, head, re.DOTALL):
            return name
    for signature, description in _REFUSED.items():
        if re.match(signature, head, re.DOTALL):
            raise DataError(f"It is {description}")
    return "text"


def unpacked_limit(packed: int) -> int:
    """Return how many bytes a compressed file of ``packed`` bytes may hold."""
    return min(MAX_BYTES, max(ALWAYS_UNPACKED, MAX_EXPANSION * packed))


def check_unpacked(packed: int, unpacked: int) -> None:
    """Refuse a gzip file or workbook that expands further than real data does."""
    if unpacked > unpacked_limit(packed):
        raise DataError(
            f"It expands from {packed:,} bytes to more than {unpacked_limit(packed):,}, the limit "
            "for a file of its size. If you trust the file, save it as plain CSV or as Parquet."
        )


def check_shape(rows: int, columns: int) -> None:
    """Refuse a table with too many columns or cells."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise DataError(
            f"It spans {rows:,} rows and {columns:,} columns; the limits are {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Delete any stray cells far from the table, "
            "and the columns that the study does not use."
        )
