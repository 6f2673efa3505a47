"""What the engine needs from a model. Leaks are prevented by what these methods are given."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from outfold.data.dataset import Dataset
from outfold.engine.fitted import Fitted
from outfold.engine.setting import Setting
from outfold.engine.splits import LeftOut, SplitFit, Splits
from outfold.terms.formula import Formula

NO_ROUTE = "it chooses afresh in each fold, in a way that has no faster route"


class Learner(ABC):
    """A frozen specification of a model. Fitting returns a new object."""

    @property
    @abstractmethod
    def formulas(self) -> tuple[Formula, ...]:
        """Every formula that the model may use."""

    @abstractmethod
    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        """Return the model fitted to the training rows, which are all it sees."""

    @abstractmethod
    def with_formula(self, formula: Formula) -> Self:
        """Return the same model on other terms."""

    def check(self, data: Dataset, setting: Setting) -> None:  # noqa: B027
        """Raise an error, before any fit, if the model cannot work on this study."""

    @property
    def parts(self) -> Sequence["Learner"]:
        """The models that this one wraps."""
        return ()

    @property
    def handles_gaps(self) -> bool:
        """Whether the model takes missing predictors as they are."""
        return bool(self.parts) and all(part.handles_gaps for part in self.parts)

    @property
    def fits_on_threads(self) -> bool:
        """Whether folds may be fitted side by side in threads, each on one core."""
        return bool(self.parts) and all(part.fits_on_threads for part in self.parts)

    def cautions(self, data: Dataset) -> list[tuple[str, str]]:
        """Return the code and message of each flaw that cross-validation cannot put right."""
        return list(
            dict.fromkeys(caution for part in self.parts for caution in part.cautions(data))
        )

    def batch_key(self) -> Hashable | None:
        """Return a key shared by the candidates that can be fitted together, as on a path."""
        return None

    def fit_together(
        self, candidates: Sequence[Self], train: Dataset, setting: Setting
    ) -> Sequence[Fitted]:
        """Return what fitting each candidate would, sharing work between them."""
        return [candidate.fit(train, setting) for candidate in candidates]

    @property
    def has_fast_route(self) -> bool:
        """Whether ``fit_splits`` is worth asking."""
        return False

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitFit | str]:
        """Return, for each split, what ``fit_together`` would give; or why it must be refitted."""
        return [NO_ROUTE] * len(splits)

    def leave_one_out(
        self, candidates: Sequence[Self], splits: Splits
    ) -> Sequence[LeftOut] | str | None:
        """Return each candidate's prediction of every left-out row, if one fit can give them all.

        ``splits`` is the fit to all rows. Returns a reason if the way exists but is not safe here.
        """
        return None


@dataclass(frozen=True, eq=False)
class Wrapper(Learner):
    """A learner that does something before or after fitting one ``model``, on the same terms."""

    model: Learner

    @property
    def parts(self) -> Sequence[Learner]:
        return (self.model,)

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.model.formulas

    def with_formula(self, formula: Formula) -> Self:
        return replace(self, model=self.model.with_formula(formula))


def by_batch_key(learners: Sequence[Learner]) -> list[list[int]]:
    """Return the positions of the candidates that can be fitted together."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index, learner in enumerate(learners):
        groups[learner.batch_key() or index].append(index)
    return list(groups.values())


def columns_of(learners: Sequence[Learner]) -> list[str]:
    """Return the predictor columns that any of the models reads."""
    formulas = dict.fromkeys(formula for learner in learners for formula in learner.formulas)
    return list(dict.fromkeys(name for formula in formulas for name in formula.columns))


def within(learner: Learner) -> Iterator[Learner]:
    """Yield a model and every model inside it."""
    yield learner
    for part in learner.parts:
        yield from within(part)
