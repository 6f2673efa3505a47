"""What follows from the way that folds were made, so that no code asks for a scheme's name."""

from dataclasses import dataclass

_FROM_INDEPENDENT_UNITS = ("hall", "plain_hall", "wald")
_NESTED = ("nested", "nested_hall")
_FEWER_ORIGINS = "Score fewer origins, as in --folds 'rolling(origins=20)'."


@dataclass(frozen=True, kw_only=True)
class FoldDesign:
    """How a study's splits relate to each other, and what that allows.

    Several schemes can share a design: ``kfold(5)``, a column of fold labels and scikit-learn's
    ``GroupKFold`` all give ``K_FOLDS``. A new scheme takes one of those below, or states its own.
    """

    title: str
    """The design in a sentence, as in "does not cover k folds"."""
    intervals: tuple[str, ...]
    """The values of ``--interval`` that cover it, with the default first."""
    exhaustive: bool = False
    """Whether each repeat holds out every row once, and trains on all the others."""
    leaves_one_out: bool = False
    """Whether each split holds out one row or one group."""
    resamples: bool = False
    """Whether training rows are drawn with replacement, so that a row may count several times."""
    is_single_split: bool = False
    """Whether there is one training part and one held-out part."""
    follows_time: bool = False
    """Whether each split trains only on rows that come before those it scores."""
    fewer_splits: str = "Use fewer folds."
    """What to tell a user whose fast route will take long."""
    fewer_refits: str = "Use --folds 10."
    """What to tell a user whose many splits will take long to refit."""

    @property
    def rotates_rows(self) -> bool:
        """Whether all rows take turns at being trained on and held out, whatever their order."""
        return self.exhaustive or self.resamples

    @property
    def sets_rows_aside(self) -> bool:
        """Whether the scored rows are a part kept for testing: a holdout, or later periods."""
        return self.is_single_split or self.follows_time

    @property
    def overlaps_freely(self) -> bool:
        """Whether the splits are unrelated draws, which may hold out a row often or never."""
        return not (self.rotates_rows or self.sets_rows_aside)


K_FOLDS = FoldDesign(
    title="k folds",
    intervals=(*_FROM_INDEPENDENT_UNITS, "corrected_t", "fold_t", *_NESTED),
    exhaustive=True,
)
LEAVE_ONE_OUT = FoldDesign(
    title="leave-one-out",
    intervals=(*_FROM_INDEPENDENT_UNITS, *_NESTED),
    exhaustive=True,
    leaves_one_out=True,
    fewer_splits="Use --folds 10, or --method approximate.",
)
SINGLE_HOLDOUT = FoldDesign(
    title="a single holdout",
    intervals=_FROM_INDEPENDENT_UNITS,
    is_single_split=True,
)
RESAMPLES = FoldDesign(
    title="the bootstrap",
    intervals=_FROM_INDEPENDENT_UNITS,
    resamples=True,
)
IN_TIME_ORDER = FoldDesign(
    title="folds in time order",
    intervals=("blocks",),
    follows_time=True,
    fewer_splits=_FEWER_ORIGINS,
    fewer_refits=_FEWER_ORIGINS,
)
ONE_FIT = FoldDesign(title="one fit, with nothing held out", intervals=())
OVERLAPPING_SPLITS = FoldDesign(
    title="overlapping splits",
    intervals=("corrected_t",),
)
