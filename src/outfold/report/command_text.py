"""A command, laid out to be read and pasted."""

import re
import shlex

from outfold.report.text import WIDTH, printable

_FLAG = re.compile(r"-m|--[a-z-]+")
_LONGEST_LINE = WIDTH - 7  # Leaves room for the indent and the backslash.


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
