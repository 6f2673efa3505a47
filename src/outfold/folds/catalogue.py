"""The fold schemes that text can name. A new scheme is listed here, and nowhere else."""

from outfold.folds.bootstrap import Bootstrap
from outfold.folds.design import FoldDesign
from outfold.folds.rolling import Rolling
from outfold.folds.scheme import Scheme
from outfold.folds.shuffled import FoldColumn, Holdout, KFold, LeaveOneOut

SCHEMES: dict[str, type[Scheme]] = {
    "kfold": KFold,
    "loo": LeaveOneOut,
    "holdout": Holdout,
    "rolling": Rolling,
    "column": FoldColumn,
    "bootstrap": Bootstrap,
}
"""Each scheme by its word. Its dataclass's fields are the word's arguments, in order."""


def recorded_design(scheme: str) -> FoldDesign | None:
    """Return the design of a scheme that a result holds as text; None for the user's own splits.

    >>> recorded_design("rolling(horizon=3)").follows_time, recorded_design("column(site)")
    (True, None)
    """
    word, _, _ = scheme.partition("(")
    return SCHEMES[word].design if word in SCHEMES else None
