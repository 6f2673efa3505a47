"""A study, spelt as the command that runs it."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from outfold.options.declare import flag_of
from outfold.options.study import DECLARED


def spell_command(
    data: str, options: Mapping[str, Any], models: Iterable[str], verb: str = "compare"
) -> str:
    """Return the command on one line. ``models`` are as ``-m`` takes them.

    >>> spell_command("my.csv", {"text": ["a", "b"], "ordered": True}, ["y ~ x"])
    "outfold compare my.csv --text a --text b --ordered -m 'y ~ x'"
    """
    words = ["outfold", verb, f"./{data}" if data.startswith("-") else data]
    words += option_words(options)
    for model in models:
        words += ["-m", model]
    return shlex.join(words)


def option_words(options: Mapping[str, Any]) -> list[str]:
    """Return the flags and their values, without the options that only Python has."""
    words = []
    for name, given in options.items():
        if DECLARED[name].kind is None:
            continue
        flag = flag_of(name, DECLARED[name])
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                words.append(flag)
            elif value is not False:
                words += [flag, str(value)]
    return words
