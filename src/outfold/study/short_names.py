"""Models' names as a sentence can hold them: short, but never alike."""

from collections.abc import Sequence
from os.path import commonprefix

from outfold.errors import shorten

_LONGEST = 40  # Characters, so that a sentence that names four models stays within three lines.
_MOST_LISTED = 4


def short_name(name: str, every: Sequence[str]) -> str:
    """Return the start of a long name and, if others start alike, the part where they differ.

    >>> sweep = [f"knn(consumption ~ temperature + humidity, k={{5, 50}})[{k}]" for k in (5, 50)]
    >>> short_name(sweep[1], sweep[1:]), short_name(sweep[1], sweep)
    ('knn(consumption ~ temperature + humid...', 'knn(consumption ~ temperature + humid...[50]')
    """
    start = shorten(name, _LONGEST)
    alike = [other for other in every if shorten(other, _LONGEST) == start]
    if len(alike) < 2:
        return start
    shared = commonprefix(alike)  # noqa: RUF071 - These are not paths.
    # The rest begins with the word, or the sweep's bracket, in which the names part.
    rest = name[max(shared.rfind("["), shared.rfind(" "), 0) :]
    return min(name, start + rest, key=len)


def quoted(names: Sequence[str], every: Sequence[str], word: str = "and") -> str:
    """Return some of ``every`` name as a list in words, with a count in place of very many.

    >>> quoted("abcde", "abcdef", "or")
    "'a', 'b', 'c' or 2 others"
    """
    shown = [repr(short_name(name, every)) for name in names[:_MOST_LISTED]]
    if len(names) > _MOST_LISTED:
        shown[-1] = f"{len(names) - _MOST_LISTED + 1:,} others"
    return f" {word} ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))
