"""A short document, described once for the terminal and for a notebook."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from outfold.report.notes import share_notes
from outfold.report.table import Table
from outfold.report.text import paragraph, printable
from outfold.study.schema import Note


@dataclass(frozen=True)
class Block:
    """A ``title`` and, under it, any of a paragraph, a table, a list and lines of code."""

    title: str = ""
    text: str = ""
    table: Table | None = None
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


def note_block(notes: Iterable[Note]) -> Block:
    """Return notes as a list, with those that several models share said once."""
    items = [
        f"{note.name_models(3, 40)}: {note.message}" if note.models else note.message
        for note in share_notes(notes)
    ]
    return Block("Notes:" if items else "", items=items)


def blocks_text(blocks: Iterable[Block]) -> str:
    """Return the blocks for a terminal."""
    return "\n\n".join(filter(None, ("\n".join(block.lines()) for block in blocks)))
