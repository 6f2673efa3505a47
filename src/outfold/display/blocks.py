"""A short document as a list of blocks, which a terminal and a notebook both show."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter

import polars as pl

from outfold.base.errors import shorten
from outfold.display.numbers import WIDEST_VALUE, short_text
from outfold.display.tables import ReportTable, TableColumn
from outfold.display.text import paragraph, printable

_KEY_DIGITS, _MEASURE_DIGITS = 12, 4  # A line is looked up by its keys, so they are barely rounded.


@dataclass(frozen=True)
class Block:
    """A ``title`` and, under it, any of a paragraph, a table, a list and lines of code."""

    title: str = ""
    text: str = ""
    table: ReportTable | None = None
    items: Sequence[str] = ()
    code: Sequence[str] = ()
    indent: str = ""
    """What the terminal puts before the table and its note."""

    def lines(self) -> list[str]:
        """Return the block for a terminal."""
        lines = [paragraph(text) for text in (self.title, self.text) if text]
        if self.table is not None:
            below = filter(None, [self.table.note])
            lines += [self.indent + line for line in (*self.table.lines(), *map(paragraph, below))]
        lines += [paragraph(f"- {item}", "  ") for item in self.items]
        return lines + [printable(line) for line in self.code]


def blocks_text(blocks: Iterable[Block]) -> str:
    """Return the blocks for a terminal."""
    return "\n\n".join(filter(None, ("\n".join(block.lines()) for block in blocks)))


def blocks_html(blocks: Iterable[Block]) -> str:
    """Return the blocks in a notebook's own style."""
    from outfold.display.html import templates

    return templates().get_template("blocks.html").render(blocks=blocks)


def frame_block(title: str, frame: pl.DataFrame, most: int, measures: int) -> Block:
    """Return a block with a frame, or with ``most`` evenly spaced lines of it.

    The last columns, ``measures`` of them, are rounded. Those before them are keys.
    """
    total, keys = frame.height, frame.width - measures
    if total > most:
        frame = frame[[round(line * (total - 1) / (most - 1)) for line in range(most)]]
        title += f": {most} of {total:,} lines"
    digits = [_KEY_DIGITS] * keys + [_MEASURE_DIGITS] * measures
    rows = [list(map(short_text, row, digits)) for row in frame.iter_rows()]
    columns = [
        TableColumn(shorten(name, WIDEST_VALUE), itemgetter(position), is_text=position == 0)
        for position, name in enumerate(frame.columns)
    ]
    return Block(title, table=ReportTable(rows, columns, plain=True), indent="  ")
