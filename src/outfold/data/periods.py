"""The order of periods as people write them: 2021Q1, Mar 2021, 15/03/2021 or 202103."""

import re
from itertools import takewhile

import numpy as np
import polars as pl

from outfold.arrays import Vector

_YEAR, _PART = r"(?P<year>(?:19|20)\d\d)", r"(?P<part>\d\d?)"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY, _GAP, _CLOCK = r"(?P<day>\d\d?)", r"[-/._ ]", r"(?P<clock>[t ]\d\d:.*)?"
_MONTH = r"(?P<part>0?[1-9]|1[0-2])"
_SPELLINGS = (
    rf"(?:[fcaup]y ?)?{_YEAR}(?:(?:{_GAP}?[qwmh]|[-/]){_PART})?",
    rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}{_CLOCK}",
    rf"{_YEAR}{_GAP}?{_NAME}",
    rf"[qwmh]?{_PART}{_GAP}{_YEAR}",
    rf"(?:{_DAY}{_GAP})?{_NAME}{_GAP}?{_YEAR}",
    rf"{_NAME} {_DAY},? {_YEAR}",
    rf"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}{_CLOCK}",
    rf"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}{_CLOCK}",
)


def period_ranks(series: pl.Series) -> Vector | None:
    """Return the order of periods written as text, if all share a spelling. Missing ones are first.

    >>> period_ranks(pl.Series(["2020-W10", "2020-W9", None, "2021-W1"])).tolist()
    [2.0, 1.0, 0.0, 3.0]
    """
    texts = series.cast(pl.String).to_list()
    labels = {text: text.strip().lower() for text in set(texts) if text is not None}
    orders = []
    for spelling in _SPELLINGS:
        matches = map(re.compile(spelling).fullmatch, labels.values())
        keys = [_sort_key(match) for match in takewhile(bool, matches) if match]
        if labels and len(keys) == len(labels):
            ranks = {key: rank for rank, key in enumerate(sorted(set(keys)), 1)}
            orders.append({text: ranks[key] for text, key in zip(labels, keys, strict=True)})
    # Day first and month first may both fit, and disagree.
    if not orders or orders[0] != orders[-1]:
        return None
    return np.array([orders[0].get(text, 0) for text in texts], dtype=np.float64)


def _sort_key(match: re.Match[str]) -> tuple[int, int, int, str]:
    parts = match.groupdict()
    part = _MONTHS.index(parts["name"]) + 1 if "name" in parts else int(parts["part"] or 0)
    return int(parts["year"]), part, int(parts.get("day") or 0), parts.get("clock") or ""


def are_calendar_numbers(values: Vector) -> bool:
    """Return whether whole numbers all read as years, as yyyymm, or as yyyymmdd.

    >>> [are_calendar_numbers(np.array(own)) for own in ([2020, 2021], [202012], [202013])]
    [True, True, False]
    """
    for least, largest in ((19000101, 31), (190001, 12)):
        if values.min() >= least:
            values, part = np.divmod(values, 100)
            if part.min() < 1 or part.max() > largest:
                return False
    return bool(values.min() >= 1900 and values.max() <= 2100)
