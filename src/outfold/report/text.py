"""Plain text that lines up, and in which users' own text can do nothing but be read."""

import copy
import math
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise

WIDTH = 100

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    r"""Return the text with control characters, which could drive a terminal, spelt out.

    >>> print(printable("a\x1b[31m"))
    a\x1b[31m
    """
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def _width(text: str) -> int:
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


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)
) -> list[str]:
    """Return the lines of a table whose columns are right-aligned, except those in ``left``."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def line(row: Sequence[str]) -> str:
        pads = (" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        padded = (
            c + pad if at in left else pad + c
            for at, (c, pad) in enumerate(zip(row, pads, strict=True))
        )
        return "  ".join(padded).rstrip()

    return [line(cells[0]), line(["-" * width for width in widths]), *map(line, cells[1:])]


class Digits:
    """Formats losses alike, with enough digits to show how the given values differ.

    >>> digits = Digits([0.79895, 0.79871, 0.80216])
    >>> digits(0.79895), digits(None)
    ('0.79895', '-')
    """

    def __init__(self, values: Iterable[float | None]) -> None:
        known = sorted(value for value in values if value is not None)
        size = next((abs(value) for value in known if value), 1.0)
        gaps = [b - a for a, b in pairwise(known) if b - a > 1e-9 * size]
        self.power = math.floor(math.log10(size))
        finest = math.floor(math.log10(min(gaps))) - 1 if gaps else self.power - 3
        self.significant = min(max(self.power - finest + 1, 4), 7)

    def for_width(self, width: float | None) -> "Digits":
        """Return a format with no more digits than an interval of this half-width supports."""
        fewer = copy.copy(self)
        if width:
            supported = self.power - math.floor(math.log10(width)) + 2
            fewer.significant = min(max(supported, 3), self.significant + 1)
        return fewer

    def __call__(self, value: float | None, sign: str = "") -> str:
        if value is None:
            return "-"
        if not -5 <= self.power <= 9 or abs(value) >= 10.0 ** (self.power + 5):
            return f"{value:{sign}.{self.significant - 1}e}"
        return f"{value:{sign},.{max(self.significant - 1 - self.power, 0)}f}"
