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
    kind = _recorded_kind(scheme)
    return None if kind is None else kind.design


def is_usual(scheme: str) -> bool:
    """Return whether a recorded scheme is plain k-fold, which the number of folds describes."""
    return _recorded_kind(scheme) is KFold


def _recorded_kind(scheme: str) -> type[Scheme] | None:
    return SCHEMES.get(scheme.partition("(")[0])
