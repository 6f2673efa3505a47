"""Where the table is in a grid: its header, its columns, and its rows less any totals."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Mask
from outfold.base.errors import DataError, counted, list_some
from outfold.data.files import spelling as mark
from outfold.data.files.grid import TextGrid, column_letters
from outfold.data.table import ColumnNote

_HEAD_ROWS, _HEAD_COLUMNS = 80, 100  # The corner in which the header is sought.
_FOOTER_ROWS = 10  # So few lines set apart below a table are notes, whatever they look like.
_MOST_FOOTER_ROWS = 2_000  # How far from the end notes are sought.
_RULE = re.compile(r"```|[-=_*]{3,}")
_YEAR = re.compile("(19|20)[0-9]{2}")

_TOTAL = "(?:(?:grand |sub-? ?)?totals?|sum|summe|gesamt(?:summe)?|totale|totaal|totaux|somme)"
_SUMMARY = f"(?i)^(?:{_TOTAL}|average|mean|overall):?$"
_LABEL = f"(?i)^{_TOTAL}[ :(]| {_TOTAL}:?$|{_SUMMARY}"
_LABEL_COLUMNS = 3  # A total's label is sought in the first few columns of text.
_EDGE_ROWS = 3  # A label alone marks a total only in the first row, or in so many last ones.
_FEWEST_ROWS = 3  # A total and the two rows that it adds.
_ROUNDED_SUM, _EXACT_SUM = 1e-3, 1e-6  # The share by which a total may miss: if marked, or not.
_SUMMING_SHARE = 0.7  # Of the labelled rows, more than this must be sums.
_SMALL_SUM = 100  # Among mixed signs, a sum of less than this size may match by chance.
# A last row with no label is a total if its sums have so many terms in all. In a row with blanks,
# each sum counts for some terms more.
_FEWEST_TERMS, _TERMS_FOR_BLANKS = 8, 6


def find_table(grid: TextGrid, header_row: int | None, notes: list[str]) -> TextGrid:
    """Return the rows of data under their column names, noting whatever else the grid holds."""
    whole, has_cells = grid, np.asarray(grid.filled().any(axis=1))
    grid = whole.rows(has_cells)
    if grid.cells.is_empty():
        raise DataError("It is empty.")
    start = 0 if header_row is None else int(np.searchsorted(grid.lines, header_row))
    if header_row is not None and header_row not in grid.lines[start : start + 1]:
        raise DataError(f"--header-row is {header_row}, but nothing starts on that row.")
    head = _read_head(_first_rows(grid.rows(slice(start, None))))
    top = _find_header(grid, head) if header_row is None else start
    if top:
        notes.append(f"Skipped {counted(top, 'row')} above the header, from {grid.quote_row(0)}.")

    header, body = grid.rows(slice(top, top + 1)), grid.rows(slice(top + 1, None))
    if head.numeric.sum() > 1 and head.names[top - start + 1 :][:1].any():
        if header_row is None:
            raise DataError(
                f"Both {header.quote_row(0)} and {body.quote_row(0)} look like headers. Pass "
                f"--header-row {header.lines[0]} or --header-row {body.lines[0]} to choose the "
                "names; the other row is then skipped."
            )
        notes.append(f"Skipped {body.quote_row(0)}, a second row of names or units.")
        body = body.rows(slice(1, None))
    body = _drop_footer(_drop_repeated_headers(body, header, notes), notes)
    if body.cells.is_empty():
        raise DataError(f"It has no rows of data below the names on {header.quote_row(0)}.")
    _check_one_table(body, head)
    _check_row_lengths(body, header)
    names = _name_columns(body, header, notes)
    if len(names) == 1:  # In a single column, an empty row is how a missing value is saved.
        inside = (whole.lines > header.lines[0]) & (whole.lines < body.lines[-1])
        body = whole.rows(np.isin(whole.lines, body.lines) | (inside & ~has_cells))
    return body.columns(list(names), clean_names(list(names.values())))


def index_columns(table: TextGrid) -> frozenset[str]:
    """Return the first column's name, if it is an index that pandas or R wrote with no name."""
    name, labels = table.names[0], table.cells.to_series(0)
    is_unnamed = name in (f"column_{column_letters(int(table.positions[0]))}", "Unnamed: 0")
    is_index = is_unnamed and not labels.has_nulls() and labels.is_unique().all()
    return frozenset([name] if is_index else [])


def clean_names(names: list[str]) -> list[str]:
    """Return names with single, inner spaces only. Refuse a name that two columns share."""
    cleaned = [" ".join(unicodedata.normalize("NFC", name).split()) for name in names]
    if shared := [name for name, count in Counter(cleaned).items() if count > 1]:
        raise DataError(f"More than one column is named {list_some(shared)}. Rename all but one.")
    return cleaned


@dataclass(frozen=True)
class _Head:
    """The look of a grid's first rows.

    Attributes:
        columns: The indices of the columns looked at: those that the data fills.
        numeric: Which of them hold numbers or dates.
        filled: How many of them each row fills.
        words: How many words each row has in the numeric ones.
        values: How many numbers and dates each row has there.
    """

    columns: Integers
    numeric: Mask
    filled: Integers
    words: Integers
    values: Integers

    @property
    def names(self) -> Mask:
        """Which rows have words, and no numbers, where the data has numbers."""
        return np.asarray((self.values == 0) & (self.words * 2 > self.numeric.sum()))


def _first_rows(grid: TextGrid) -> TextGrid:
    """Return the rows in which to seek the header, less any notes below a short table."""
    head = grid.rows(slice(_HEAD_ROWS))
    prose = _find_prose(head)
    if prose.all() or not prose[-_FOOTER_ROWS:].all():
        return head
    return head.rows(slice(int(np.flatnonzero(~prose)[-1]) + 1))


def _read_head(head: TextGrid) -> _Head:
    """Return the look of the first rows, judging what a column holds by their later half."""
    later = slice(head.cells.height // 2, None)
    share = head.filled()[later].mean(axis=0) if head.cells.height else np.ones(1)
    columns = np.flatnonzero(share >= share.max() / 2)[:_HEAD_COLUMNS]
    words, values, filled = _cell_kinds(head, columns)
    numeric = values[later].sum(axis=0) > words[later].sum(axis=0)
    counts = (cells.sum(axis=1) for cells in (filled, words[:, numeric], values[:, numeric]))
    return _Head(columns, numeric, *counts)


def _cell_kinds(grid: TextGrid, columns: Integers) -> tuple[Mask, Mask, Mask]:
    """Return which cells of these columns are words, are numbers or dates, and are filled."""
    marks = mark.spell(grid.columns(columns.tolist())).marks.T
    return (marks & mark.WORD) > 0, (marks & (mark.NUMBER | mark.DATE)) > 0, marks > 0


def _find_header(grid: TextGrid, head: _Head) -> int:
    """Return the fullest row of names that comes before any full row of data."""
    width = len(head.columns)
    wide = head.filled * 2 > width
    first_data = np.flatnonzero((head.filled == width) & (head.values > 0))[:1]
    stop = int(first_data[0]) if len(first_data) else len(wide)
    names = np.flatnonzero((head.names & (head.filled * 2 >= width))[:stop])
    if len(names):
        # One word among numbers may be a bad cell, so it does not displace the names above it.
        after_gap = np.diff(grid.lines[: len(wide)], prepend=0) > 1
        is_first = names == names[np.argmax(wide[names])]
        names = names[is_first | after_gap[names] | (head.words[names] > 1)]
        return int(names[np.argmax(head.filled[names])])
    top = int(np.argmax(wide))
    years = {cell for cell in grid.cells.row(top) if cell and _YEAR.fullmatch(cell)}
    are_years = len(years) >= max(2, head.values[top])
    if head.values[top] and not head.words[top] and not are_years and len(wide) > 1:
        raise DataError(
            f"It seems to have no header: {grid.quote_row(top)} holds numbers or dates like the "
            f"rows below. Add a row of names, or pass --header-row {grid.lines[top]} if these "
            "are the names."
        )
    return top


def _drop_repeated_headers(body: TextGrid, header: TextGrid, notes: list[str]) -> TextGrid:
    """Drop the copies of the header that joined files and paged reports have."""
    repeated = np.ones(body.cells.height, dtype=bool)
    for column, name in zip(body.cells, header.cells.row(0), strict=True):
        repeated &= column.eq_missing(name).to_numpy()
        if not repeated.any():
            return body
    if body.cells.width == 1:
        return body
    first = body.line(int(repeated.argmax()))
    notes.append(f"Skipped {counted(repeated.sum(), 'repeat')} of the header, first on {first}.")
    return body.rows(~repeated)


def _find_prose(grid: TextGrid) -> Mask:
    """Return which rows could be lines of a note: one cell, or a sentence cut at its commas."""
    filled = grid.filled()
    prose = np.asarray(filled.sum(axis=1) == 1)
    if grid.kind != "text" or grid.cells.width < 2:
        return prose
    first = grid.cells.to_series(0)
    is_sentence = first.str.contains(r"\pL.* .*\pL|^\W*\pL+:").fill_null(False).to_numpy()
    return np.asarray(prose | is_sentence)


def _drop_footer(body: TextGrid, notes: list[str]) -> TextGrid:
    """Drop the last rows if they hold remarks, such as a source, footnotes or a count of rows."""
    tail = body.rows(slice(-_MOST_FOOTER_ROWS, None))
    filled, prose = tail.filled(), _find_prose(tail)
    if prose.all():  # The first column holds phrases, so only their cells tell rows from notes.
        prose = np.asarray(filled.sum(axis=1) == 1)
    if prose.all() or not prose[-1]:
        return body
    end = int(np.flatnonzero(~prose)[-1]) + 1
    last_row = filled[end - 1]
    for row in range(end, len(filled)):
        position = int(filled[row].argmax())
        text = tail.cells.item(row, position)
        if position > last_row.argmax():
            continue
        above = tail.cells.to_series(position).head(end).tail(_HEAD_ROWS)
        is_apart = tail.lines[row] - tail.lines[row - 1] > 1
        is_short = len(filled) - row <= _FOOTER_ROWS
        if filled[row].sum() > 1:
            opens = is_apart and _is_ragged(tail, row, end - 1) and not _resembles(text, above)
        elif is_apart:
            opens = is_short or not _resembles(text, above)
        else:
            # One short line under two columns may as well be a row that was cut off.
            is_wide = last_row.sum() > 2 or (not is_short and _is_ragged(tail, row, end - 1))
            opens = " " in text and is_wide and not _resembles(text, above)
        if _RULE.fullmatch(text) or (opens and any(map(str.isalpha, text))):
            count = len(filled) - row
            notes.append(
                f"Skipped {counted(count, 'row')} below the table, from {tail.quote_row(row)}."
            )
            return body.rows(slice(-count))
    return body


def _is_ragged(grid: TextGrid, row: int, other_row: int) -> bool:
    """Return whether two lines of a text file spell out different numbers of cells."""
    return grid.fields is not None and bool(grid.fields[row] != grid.fields[other_row])


def _resembles(text: str, cells: pl.Series) -> bool:
    """Return whether one of the cells has the same pattern of words, numbers and marks."""
    shapes = pl.Series([text, *cells]).str.replace_all(r"\pL+", "a").str.replace_all("[0-9]+", "0")
    return shapes[0] in shapes[1:]


def _check_one_table(body: TextGrid, head: _Head) -> None:
    """Refuse a second header after an empty row."""
    after_gap = np.diff(body.lines, prepend=body.lines[0]) > 1
    if not after_gap.any() or head.numeric.sum() < 2:
        return
    rows = body.rows(after_gap)
    words, _, filled = _cell_kinds(rows, head.columns)
    names = words[:, head.numeric].all(axis=1) & filled.all(axis=1)
    if names.any():
        row = int(names.argmax())
        raise DataError(
            f"Another table seems to start on {rows.quote_row(row)}. Keep one table in the file, "
            f"or pass --header-row {rows.lines[row]} to read from there."
        )


def _check_row_lengths(body: TextGrid, header: TextGrid) -> None:
    """Refuse a line whose cells may have shifted, or that was cut short."""
    if body.fields is None or header.fields is None:
        return
    expected, named = int(header.fields[0]), int(np.flatnonzero(header.filled()[0])[-1]) + 1
    usual = int(np.bincount(body.fields).argmax())
    # Some exports end the header, or every other line, with a spare separator.
    spare = usual >= named and all(c.null_count() == len(c) for c in body.cells[:, named:])
    wrong = (body.fields != expected) & ~((body.fields == usual) & spare)
    if wrong.any():
        row, others = int(wrong.argmax()), int(wrong.sum()) - 1
        remedy = (
            f"Put quotes around a cell that holds {body.separator!r}"
            if body.fields[row] > expected
            else "Complete or remove the line"
        )
        raise DataError(
            f"The header on {header.line(0)} has {counted(expected, 'cell')}, but "
            f"{body.quote_row(row)} has {body.fields[row]}"
            + (f", and {counted(others, 'more line')} differ" if others else "")
            + f". {remedy}, or check --separator and --header-row."
        )


def _name_columns(body: TextGrid, header: TextGrid, notes: list[str]) -> dict[int, str]:
    """Return the name of each column worth keeping, by its index."""
    names: dict[int, str] = {}
    unnamed: list[str] = []
    for index, (column, name) in enumerate(zip(body.cells, header.cells.row(0), strict=True)):
        if name == mark.UNCALCULATED:
            raise DataError(
                f"The header on {header.line(0)} has formulas with no saved result. Open the "
                "workbook in a spreadsheet program, and save it again."
            )
        if name is not None:
            names[index] = name
        elif column.null_count() == len(column):
            continue
        elif not names and not unnamed and _counts_rows(column):
            notes.append("Skipped the first column, which has no name and numbers the rows.")
        else:
            names[index] = f"column_{column_letters(int(body.positions[index]))}"
            unnamed.append(names[index])
    if unnamed:
        notes.append(ColumnNote.of("Columns with no name were called {}.", unnamed))
    return names


def _counts_rows(column: pl.Series) -> bool:
    """Return whether a column is the row index that pandas and R write."""
    numbers = column.cast(pl.Int64, strict=False)
    return not numbers.null_count() and numbers.n_unique() == len(numbers) and (numbers <= 1).any()


def find_totals(grid: TextGrid, frame: pl.DataFrame) -> Mask:
    """Return which rows look like totals, given the table as text and as typed.

    A label alone is not enough: ``Total`` may be a kind of cover or of loss.
    """
    totals = np.zeros(frame.height, dtype=bool)
    if frame.height < _FEWEST_ROWS:
        return totals
    numbers = [column.alias("") for column in frame if column.dtype.is_numeric()]
    labels = [column.alias("") for column in frame if column.dtype == pl.String][:_LABEL_COLUMNS]
    for column in labels:
        levels = column.unique()
        if not levels.str.contains(_LABEL).any():
            continue
        labelled = column.str.contains(_LABEL).fill_null(False).to_numpy()
        if labelled.all():
            continue
        if _leave_blanks(grid, labelled) or _add_up(numbers, labelled):
            totals |= labelled
        else:
            alone = (column.str.contains(_SUMMARY) & column.is_unique()).fill_null(False)
            edge = np.ones(frame.height, dtype=bool)
            edge[1:-_EDGE_ROWS] = False
            totals |= alone.to_numpy() & edge
    if not totals[-1]:
        totals[-1] = _last_row_sums(grid, numbers, ~totals)
    return totals


def _leave_blanks(grid: TextGrid, rows: Mask) -> bool:
    """Return whether these rows are all empty in a column that every other row fills."""
    filled = grid.filled()
    return bool((filled[~rows].all(axis=0) & ~filled[rows].any(axis=0)).any())


def _add_up(numbers: list[pl.Series], rows: Mask) -> bool:
    """Return whether, in some column, most of these rows sum the rows since the last, or all."""
    for column in numbers:
        values = np.nan_to_num(column.cast(pl.Float64).to_numpy(), posinf=0, neginf=0)
        with np.errstate(all="ignore"):
            running = np.cumsum(np.where(rows, 0, values))
            since = np.diff(running[rows], prepend=0)
            sums = np.isclose(
                values[rows], [since, np.full(len(since), running[-1])], rtol=_ROUNDED_SUM
            )
        are_sums = sums.any(axis=0) & (values[rows] != 0)
        if are_sums.mean() > _SUMMING_SHARE and values[rows].max() > 1:
            return True
    return False


def _numbers_rows(column: pl.Series) -> bool:
    """Return whether the column just counts up to 3, which is 1 + 2 by chance."""
    return len(column) <= 4 and column.to_list() in ([1, 2, 3], [0, 1, 2, 3])


def _last_row_sums(grid: TextGrid, numbers: list[pl.Series], data: Mask) -> bool:
    """Return whether an unlabelled last row is the sum of the others, by more than chance."""
    has_blanks = None in grid.cells.row(-1)
    evidence, tolerance = 0, _ROUNDED_SUM if has_blanks else _EXACT_SUM
    for column in numbers:
        last = column[-1]
        if not last or not np.isfinite(last) or _numbers_rows(column):
            continue
        # Among mixed signs a sum need not be extreme, but a small one may match by chance.
        is_extreme = last in (column.max(), column.min())
        if not is_extreme and not (has_blanks and abs(last) >= _SMALL_SUM):
            continue
        above = column.cast(pl.Float64).filter(data).head(-1).drop_nulls().to_numpy()
        terms = int(np.count_nonzero(above))
        with np.errstate(all="ignore"):
            is_sum = np.isclose(above.sum(), last, rtol=tolerance, atol=0)
        if is_sum and terms > 1 and last not in above:
            evidence += terms + _TERMS_FOR_BLANKS * has_blanks
    return evidence >= _FEWEST_TERMS
