"""Keys that a summary has only where its errors need qualifying."""

from typing import TypedDict, cast

import numpy as np

from outfold.folds.folds import Folds
from outfold.study.schema import Summary


class SuspectedLeak(TypedDict):
    """Why the verdict gives no advice. To settle it, run ``command`` with ``options`` added."""

    code: str
    columns: list[str]
    command: str
    options: dict[str, str]


class Caveats(TypedDict, total=False):
    """``rows_scored`` counts the rows that some fold holds out, if that is not all of them."""

    rows_scored: int
    suspected_leak: SuspectedLeak


def caveats(summary: Summary) -> Caveats:
    """Return the summary itself, as far as its caveats go."""
    return cast(Caveats, summary)


def count_scored(folds: Folds) -> int:
    """Return how many rows some fold holds out."""
    return int(np.count_nonzero(np.bincount(folds.entry_rows)))


def note_rows_scored(summary: Summary, count: int) -> None:
    """Record how many rows were held out, unless all were."""
    if count < summary["rows"]:
        caveats(summary)["rows_scored"] = count
