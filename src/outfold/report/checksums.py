"""How outfold knows a file that it wrote, and that nobody has changed since.

A page, a workbook or a Parquet file holds its own SHA-256, taken with zeros in its place. A CSV
file has nowhere to hold one, so its checksum is in a hidden file beside it.
"""

import hashlib
import io
import re
import zipfile
from contextlib import suppress
from pathlib import Path

_LABEL = "outfold-sha256-"
BLANK_CHECKSUM = _LABEL + "0" * 64

_CHECKSUM = re.compile(f"{_LABEL}[0-9a-f]{{64}}".encode())
_BYTES_SEARCHED = 2**20  # At each end of a file, where its checksum lies.


def fill_checksum(content: bytes) -> bytes:
    """Return the content with its checksum in place of ``BLANK_CHECKSUM``.

    The blank must lie near the start or the end.
    """
    checksum = _LABEL + hashlib.sha256(content).hexdigest()
    return content.replace(BLANK_CHECKSUM.encode(), checksum.encode(), 1)


def archive_with_checksum(content: io.BytesIO) -> bytes:
    """Return a zip archive, such as a workbook, with its checksum as its comment."""
    with zipfile.ZipFile(content, "a") as archive:
        archive.comment = BLANK_CHECKSUM.encode()
    return fill_checksum(content.getvalue())


def write_checksum_beside(path: Path) -> None:
    """Note the checksum of a file that cannot hold its own."""
    with suppress(OSError):  # Without it, the file is only kept from being replaced.
        _checksum_file(path).write_bytes(_checksum_of(path))


def is_unedited(path: Path) -> bool:
    """Return whether the file is, byte for byte, one that outfold wrote."""
    if _checksum_file(path).is_file():
        return _checksum_file(path).read_bytes() == _checksum_of(path)
    checksum = checksum_inside(path)
    if checksum is None:
        return False
    blanked = path.read_bytes().replace(checksum, BLANK_CHECKSUM.encode(), 1)
    return checksum.decode() == _LABEL + hashlib.sha256(blanked).hexdigest()


def checksum_inside(path: Path) -> bytes | None:
    """Return the checksum that a file holds, without reading all of a large one."""
    with path.open("rb") as file:
        start = file.read(_BYTES_SEARCHED)
        file.seek(max(path.stat().st_size - _BYTES_SEARCHED, 0))
        match = _CHECKSUM.search(start + file.read())
    return None if match is None else match[0]


def _checksum_file(path: Path) -> Path:
    target = path.resolve()
    return target.with_name(f".{target.name[-200:]}.outfold")


def _checksum_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return f"{_LABEL}{hashlib.file_digest(file, 'sha256').hexdigest()}\n".encode()
