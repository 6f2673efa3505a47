"""A fitted model or a rating table as text, and as HTML for a notebook."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from html import escape
from typing import Any

import polars as pl

from outfold.base.errors import shorten

_WIDTH = 100


@dataclass(frozen=True)
class DisplaySection:
    """A title, and under it any text, table or list. The first of the ``rows`` is the header."""

    title: str
    text: str = ""
    rows: Sequence[Sequence[str]] = ()
    items: Sequence[str] = ()


def cell(value: Any, digits: int = 4, missing: str = "") -> str:
    """Return a value as short text.

    >>> cell(0.123456), cell(12345.678), cell(True), cell(None)
    ('0.1235', '12,346', 'true', '')
    """
    if value is None:
        return missing
    if isinstance(value, bool | date):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:z.{digits}g}"
    return shorten(str(value), 40)


def frame_block(title: str, frame: pl.DataFrame, most: int, measures: int = 4) -> DisplaySection:
    """Return a frame, or ``most`` lines from all over it. Its last ``measures`` are rounded."""
    total, keys = frame.height, frame.width - measures
    if total > most:
        frame = frame[[round(at * (total - 1) / (most - 1)) for at in range(most)]]
        title += f": {most} of {total:,} lines"
    rows = [
        [cell(value, 12 if at < keys else 4) for at, value in enumerate(row)]
        for row in frame.iter_rows()
    ]
    return DisplaySection(title, rows=[[shorten(name, 40) for name in frame.columns], *rows])


def _visible(text: str) -> str:
    """Return the text with any character that could drive a terminal spelt out."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


def _paragraph(text: str, first: str = "") -> str:
    indents = {"initial_indent": first, "subsequent_indent": " " * len(first)}
    return textwrap.fill(_visible(text), _WIDTH, break_on_hyphens=False, **indents)  # type: ignore[arg-type]


def as_text(blocks: Iterable[DisplaySection]) -> str:
    """Return the blocks for a terminal."""
    parts = []
    for block in blocks:
        lines = [_paragraph(text) for text in (block.title, block.text) if text]
        rows = [[*map(_visible, row)] for row in block.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for first, *rest in rows:
            others = (text.rjust(width) for text, width in zip(rest, widths[1:], strict=True))
            lines.append("  ".join(["", first.ljust(widths[0]), *others]).rstrip())
        parts.append("\n".join(lines + [_paragraph(item, "- ") for item in block.items]))
    return "\n\n".join(parts)


def as_html(blocks: Iterable[DisplaySection]) -> str:
    """Return the blocks in a notebook's own style."""

    def tagged(tag: str, texts: Iterable[str]) -> str:
        return "".join(f"<{tag}>{escape(_visible(text))}</{tag}>" for text in texts)

    parts = []
    for block in blocks:
        parts.append(f"<p>{tagged('b', [block.title])}</p>" if block.title else "")
        parts.append(tagged("p", [block.text] if block.text else []))
        if block.rows:
            body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in block.rows[1:])
            header = f"<thead><tr>{tagged('th', block.rows[0])}</tr></thead>"
            parts.append(f"<table>{header}<tbody>{body}</tbody></table>")
        parts.append(f"<ul>{tagged('li', block.items)}</ul>" if block.items else "")
    # The two "ignore" classes keep a notebook from reading $x$ as mathematics.
    return f'<div class="outfold tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
