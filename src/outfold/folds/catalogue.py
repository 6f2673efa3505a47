"""The fold schemes that text can name. A new scheme is listed here, and nowhere else."""

from outfold.folds.bootstrap import Bootstrap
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


def word_of(scheme: Scheme) -> str | None:
    """Return the word that names a scheme in text; None for a Python splitter."""
    return next((word for word, kind in SCHEMES.items() if isinstance(scheme, kind)), None)
