"""Writes ``options/keywords.py`` from the declared options. Run it after changing one.

    python tests/keywords.py

A type checker cannot run the code that reads the declarations, so it is given their types this way.
"""

import inspect
import re
import textwrap
from pathlib import Path

import outfold.options
from outfold.options.reading import ReadOptions
from outfold.options.signatures import keywords_of
from outfold.options.study import Options

FILE = Path(outfold.options.__file__).with_name("keywords.py")

_TEMPLATE = '''\
"""The options as keywords, for type checkers. ``tests/keywords.py`` writes this: do not edit it."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, TypedDict


class ReadingKeywords(TypedDict, total=False):
    """The options of ``ReadOptions``, as they may be passed."""

{reading}


class StudyKeywords(ReadingKeywords, total=False):
    """The options of ``Options``, as they may be passed."""

{study}
'''


def _keys(owner):
    lines = []
    for keyword, declared in keywords_of(owner).items():
        annotation = re.sub(r"(\w+\.)+(?=\w)", "", inspect.formatannotation(keyword.annotation))
        lines.append(f"{keyword.name}: {annotation}")
        lines += textwrap.wrap(f'"""{declared.help}"""', 96)
    return textwrap.indent("\n".join(lines), "    ")


def source():
    """Return what the file should hold."""
    return _TEMPLATE.format(reading=_keys(ReadOptions), study=_keys(Options))


if __name__ == "__main__":
    FILE.write_text(source())
