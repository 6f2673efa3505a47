"""Text whose columns are set apart by spaces, as R, SAS and people write it."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from outfold.arrays import Mask

_CELL = r'"(?:[^"]|"")*"|[^ \t]+'
_RULE = r"^[-=+ \t]*[-=]{3}[-=+ \t]*$"
_NUMBER = re.compile(r"[-+(]?[$€£]?[0-9.,]*[0-9](?:[eE][-+]?[0-9]+)?[%)]?")
_MOST_CHARACTERS = 50_000_000


def is_spaced_table(lines: Sequence[str]) -> bool:
    """Return whether the first lines of a file, with quoted cells emptied, are such a table.

    One column with spaces in its cells is not.

    >>> [is_spaced_table(lines) for lines in (["x y", "1 2"], ["full name", "Ann Lee"])]
    [True, False]
    """
    rows = [line.split() for line in lines]
    table = [row for row in rows if len(row) > 1]
    if len(table) < 2:
        return False
    if len(rows[0]) == 1 and rows[0] != ['""'] and any(map(_NUMBER.fullmatch, table[0])):
        return False  # One name, above cells such as "12 months".
    with_values = sum(any(cell == '""' or _NUMBER.fullmatch(cell) for cell in row) for row in table)
    padded = sum("  " in line.strip() for line in lines)
    return 2 * with_values >= len(table) or 2 * padded > len(lines)


def with_tabs(text: str) -> str:
    """Return the same lines with a tab between cells.

    Cells are the runs without spaces, unless that leaves rows ragged and the columns line up. A
    rule of dashes becomes an empty line, and a title or note that is set apart stays whole.
    """
    lines = pl.Series(text.split("\n")[:-1], dtype=pl.String).str.replace(_RULE, "")
    cells = lines.str.extract_all(_CELL)
    counts = cells.list.len().to_numpy()
    if not counts.any():
        return text
    in_table = _longest_block(lines, counts > 0)
    is_ragged = len(np.unique(counts[in_table])) > 1
    if is_ragged and '"' not in text and len(starts := _column_starts(lines.filter(in_table))) > 1:
        ends = [*starts, len(text)]
        pieces = pl.concat_list(pl.first().str.slice(a, b - a) for a, b in pairwise(ends))
        cut = lines.to_frame().select(pieces).to_series()
        # A wide gap inside a cell shows that the columns do not line up after all.
        if not cut.filter(in_table).explode().str.contains(r"\S  +\S").any():
            cells = cut
    # Rows after an empty line are known by their cells.
    has_padding = lines.str.strip_chars().str.contains("  |\t").to_numpy()
    is_alike = (counts == np.bincount(counts[in_table]).argmax()) & (
        has_padding >= has_padding[in_table].all()
    )
    return "\n".join(cells.list.join("\t").zip_with(pl.Series(in_table | is_alike), lines)) + "\n"


def _longest_block(lines: pl.Series, is_filled: Mask) -> Mask:
    """Return the longest run of lines, with the names if an empty line parts them from it."""
    blocks = np.cumsum(~is_filled)
    longest: Mask = (blocks == np.bincount(blocks[is_filled]).argmax()) & is_filled
    first = int(longest.argmax())
    above = np.flatnonzero(is_filled[:first])
    if len(above) and any(map(_NUMBER.fullmatch, lines[first].split())):
        longest[above[-1]] = True
    return longest


def _column_starts(table: pl.Series) -> list[int]:
    """Return where each column starts, from the positions at which every line has a space."""
    lines = table.to_list()
    width = max(map(len, lines))
    if width * len(lines) > _MOST_CHARACTERS:
        return []
    used = np.array(lines, dtype=f"U{width}").view(np.uint32).reshape(-1, width) > ord(" ")
    runs = np.flatnonzero(np.diff(used.any(axis=0), prepend=False, append=False)).reshape(-1, 2)
    starts, is_open = [0], False
    for (_, before), (start, stop) in pairwise(runs.tolist()):
        has_name, has_values = used[0, start:stop].any(), used[1:, start:stop].any()
        is_near = start - before == 1
        # A run with no name, or with no values, is one more word of its neighbour's.
        if has_name and not (is_near and (is_open or not has_values)):
            starts.append(start)
            is_open = not has_values
        elif has_values:
            is_open = False
    return starts
