"""Plain text and commands that line up, and in which users' own text can only be read."""

import re
import shlex
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

WIDTH = 100  # The columns of a terminal that any printed line may take.

# Control characters, line separators, and the marks that reverse the direction of text.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

_FLAG = re.compile(r"-m|--[a-z-]+")
_LONGEST_LINE = WIDTH - 7  # Leaves room for the indent and the backslash.


def printable(text: str) -> str:
    r"""Return the text with control characters, which could drive a terminal, spelt out.

    >>> print(printable("a\x1b[31m"))
    a\x1b[31m
    """
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def _width(text: str) -> int:
    """Return the columns that text takes: none for an accent, two for an East Asian character."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )


def paragraph(text: str, indent: str = "") -> str:
    """Return the text wrapped to the width, with ``indent`` before its later lines."""
    return textwrap.fill(
        printable(text),
        WIDTH,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )


def clip(text: str, width: int) -> str:
    """Return the text cut in the middle, since names often differ only at their ends."""
    if len(text) <= width:
        return text
    return f"{text[: (width - 3) // 2]}...{text[len(text) - (width - 2) // 2 :]}"


def aligned(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    left: Sequence[int] = (0,),
    *,
    ruled: bool = True,
) -> list[str]:
    """Return the lines of a table whose columns are right-aligned, except those in ``left``.

    If it is ``ruled``, a line of dashes follows the header.
    """
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def line(row: Sequence[str]) -> str:
        padded = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - _width(cell))
            padded.append(cell + padding if index in left else padding + cell)
        return "  ".join(padded).rstrip()

    if ruled:
        cells.insert(1, ["-" * width for width in widths])
    return [line(row) for row in cells]


def first_few(texts: Sequence[str], most: int) -> str:
    """Return a list of some texts, with a count of the rest.

    >>> first_few(["a", "b", "c"], 2)
    'a, b and 1 more'
    """
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def wrap_command(command: str, indent: str = "") -> str:
    """Return the command on lines that the shell joins again: one, or else one for each model."""
    words = shlex.split(command)
    is_long = len(indent + command) > WIDTH
    options: list[list[str]] = []
    for word in words[3:]:
        if _FLAG.fullmatch(word):
            options.append([])
        options[-1].append(_quoted(word))
    lines = [" ".join(map(_quoted, words[:3]))]
    for option in options:
        text = " ".join(option)
        if len(lines[-1] + text) > _LONGEST_LINE or (is_long and option[0] == "-m"):
            lines.append(text)
        else:
            lines[-1] += f" {text}"
    return indent + f" \\\n{indent}  ".join(lines)


def _quoted(word: str) -> str:
    """Return a word for the shell, with control characters as escapes that it reads back."""
    if printable(word) == word:
        return shlex.quote(word)
    return "$'" + printable(word.replace("\\", "\\\\").replace("'", "\\'")) + "'"
