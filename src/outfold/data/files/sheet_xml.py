"""What only a sheet's XML tells.

fastexcel gives null alike for an empty cell, an error, a merged cell and a formula that was never
calculated. It knows nothing of hidden rows, and takes memory for a sheet before it gives its size.
"""

import re
from collections.abc import Iterator
from functools import reduce
from typing import TypeAlias

from outfold.data.files.spelling import UNCALCULATED
from outfold.errors import DataError

Cell: TypeAlias = tuple[int, int, str]

NO_RESULT = "has a formula with no saved result. Recalculate the workbook and save it."
_ADDRESS = re.compile(rb'\br="([A-Z]{1,3})([0-9]+)"')
_VALUE = re.compile(rb"<(?:\w+:)?v(?: [^>]*)?>([^<]+)")
_MERGE = re.compile(rb'mergeCell ref="([A-Z]+)([0-9]+):[A-Z]+([0-9]+)"')


def _position(letters: bytes) -> int:
    return reduce(lambda total, letter: total * 26 + letter - ord("A") + 1, letters, 0) - 1


def extent(xml: bytes) -> tuple[int, int]:
    """Return a bound on a sheet's rows and columns: the reader allots memory to all of them."""
    far = set(re.findall(rb' r="([A-Z]{2,3})[0-9]+"[^>/]*>', xml))
    end = max(xml.rfind(b"</c>"), xml.rfind(b":c>"), 0)
    last = _ADDRESS.match(xml, xml.rfind(b' r="', 0, end) + 1)
    return int(last[2]) if last else 0, max(map(_position, far), default=25) + 1


def merged_cells(xml: bytes) -> Iterator[tuple[int, range]]:
    """Yield the first column and the rows, from 0, of each block of merged cells."""
    for letters, top, bottom in _MERGE.findall(xml):
        yield _position(letters), range(int(top) - 1, int(bottom))


def count_hidden_rows(xml: bytes) -> int:
    """Return how many rows are hidden or filtered out."""
    return len(re.findall(rb'row [^>]*hidden="(?:1|true)"', xml))


def unread_cells(xml: bytes, awaits_calculation: bool) -> Iterator[Cell]:
    """Yield the row, column and text of each error cell and each formula with no saved result."""
    table = re.search(rb"<(\w+:)?sheetData", xml)
    prefix = (table and table[1]) or b""
    errors = _cells_with(rb' t="e"', xml, prefix)
    formulas = list(_cells_with(b"<" + prefix + b"f[ >/]", xml, prefix))
    # Some libraries write 0 for every formula, and leave the sums to the next spreadsheet program.
    all_zero = awaits_calculation and all(value in (b"0", None) for _, value in formulas)
    unread = [(cell, (value or b"#ERROR!").decode(errors="replace")) for cell, value in errors]
    unread += [
        (cell, UNCALCULATED)
        for cell, value in formulas
        if (all_zero if value else not re.search(rb' t="(str|inlineStr)"', cell))
    ]
    for cell, shown in unread:
        if not (address := _ADDRESS.search(cell)):
            raise DataError(f"A cell holds an error or {NO_RESULT}")
        yield int(address[2]) - 1, _position(address[1]), shown


def _cells_with(pattern: bytes, xml: bytes, prefix: bytes) -> Iterator[tuple[bytes, bytes | None]]:
    """Yield the XML and the saved value of each cell whose XML holds ``pattern``."""
    for match in re.compile(pattern).finditer(xml, 0, max(xml.rfind(b"sheetData>"), 0)):
        start = xml.rfind(b"<" + prefix + b"c", 0, match.start())
        cell = xml[start : xml.find(b"</" + prefix + b"c>", start)]
        value = _VALUE.search(cell)
        yield cell, value[1] if value else None
