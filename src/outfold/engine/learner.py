"""What the engine asks of a model: one fit, or by a fast route the fits of many splits.

``Learner.fit`` is given only training rows, so it cannot leak. A fast route sees all rows, and must
return what ``fit`` would.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np

from outfold.base.arrays import Mask, Matrix, Vector
from outfold.base.reasons import Declined, Failed, NoFit
from outfold.data.dataset import Dataset
from outfold.engine.fitted import Fitted
from outfold.engine.outcome import WorkRecord
from outfold.engine.rows import Rows
from outfold.folds.folds import Batch, ByPosition, Folds
from outfold.folds.scheme import Scheme
from outfold.metrics.metric import Metric
from outfold.terms.encoder import LearnedColumns
from outfold.terms.formula import Formula

Method: TypeAlias = Literal["auto", "refit", "approximate"]

NO_ROUTE = Declined("it chooses afresh in each fold, in a way that has no faster route")


@dataclass(frozen=True)
class Setting:
    """What every fit is told about the study.

    ``loss`` ranks and tunes, and ``metrics`` are reported beside it. ``inner`` is the scheme for
    folds within a training set, never the outer folds. With ``ranks_across_folds``, held-out
    predictions are put on a common scale, so that rows of different folds can be ranked together.
    """

    loss: Metric
    inner: Scheme
    seed: int = 0
    method: Method = "auto"
    metrics: tuple[Metric, ...] = ()
    ranks_across_folds: bool = False
    threshold: float | None = None
    """The probability from which the event is called, if the user set one."""

    @property
    def needs_density(self) -> bool:
        """Whether fits must also estimate their dispersion."""
        return any(metric.needs_density for metric in (self.loss, *self.metrics))

    @property
    def runs_users_code(self) -> bool:
        """Whether scoring calls a function of the user's, which may not be safe on threads."""
        return any(metric.is_users for metric in (self.loss, *self.metrics))

    def for_split(self, folds: Folds, split: int) -> "Setting":
        """Return the setting of one split. The fit to all rows has the study's own."""
        return self if split == folds.count else self.for_fold(*folds.repeat_and_fold(split))

    def for_fold(self, repeat: int, fold: int) -> "Setting":
        """Return the setting with a seed that depends only on the study's and on the fold."""
        state = np.random.SeedSequence([self.seed, repeat, fold]).generate_state(1)
        return replace(self, seed=int(state[0] >> 1))


@dataclass(frozen=True, eq=False)
class Splits:
    """A batch of training sets, each known by its position in the batch.

    A wrapper changes it, and hands it on to the model inside. ``learned`` has, for each training
    set, any columns that were learned from that set's response.
    """

    rows: Rows
    batch: Batch
    setting: Setting
    learned: tuple[LearnedColumns, ...] = ()
    for_scores: bool = False
    """Whether the fits serve only to score the candidates inside a training set."""

    @classmethod
    def of_all(cls, rows: Rows, setting: Setting, left_out: Mask | None = None) -> "Splits":
        """Return the one fit to all these rows or, in memory, to all but some."""
        return cls(rows, Batch.of_one_fit(left_out), setting)

    def __len__(self) -> int:
        return len(self.batch.splits)

    def is_whole(self, position: int) -> bool:
        """Return whether a fit holds out no row, and so is one that must serve new rows."""
        return not self.batch.held[position].any()

    def take(self, positions: Sequence[int]) -> "Splits":
        """Return some of the training sets."""
        learned = tuple(self.learned[position] for position in positions) if self.learned else ()
        return replace(self, batch=self.batch.take(positions), learned=learned)

    def derive(self, step: Callable[[Dataset], Dataset]) -> "Splits":
        """Return the same splits of the rows that ``step`` makes: a subset, or another target."""
        folds = self.batch.folds
        if folds.rule is None:
            folds = replace(folds, rule=ByPosition(self.rows.sample.features.rows))
        return replace(self, rows=self.rows.derive(step), batch=replace(self.batch, folds=folds))

    def training(self, position: int) -> tuple[Rows, Setting]:
        """Return one fit's training rows and setting, as refitting would have them."""
        folds, split = self.batch.folds, int(self.batch.splits[position])
        rows = self.rows if split == folds.count else self.rows.derive(TrainingRows(folds, split))
        rows = rows.derive(self.learned[position]) if self.learned else rows
        return rows, self.setting.for_split(folds, split)

    def totals(
        self, columns: Iterable[str], values: Callable[[Dataset], Sequence[Vector]]
    ) -> Matrix:
        """Return the totals of the rows' ``values`` over each training set: (fits, values)."""
        return np.asarray(self.rows.reduce(columns, _totals, self.batch, values))


@dataclass(frozen=True, eq=False)
class SplitFit:
    """The candidates' fits to one training set, by the route called ``method``.

    ``losses`` has the totals of the study's loss, as (candidates, cells), if the route has them.
    """

    fits: Sequence[Fitted]
    method: str
    losses: Matrix | None = None
    warnings: tuple[str, ...] = ()
    declined: NoFit | None = None
    """Why a wrapper had to refit it after all."""

    def repeated(self, count: int) -> "SplitFit":
        """Return one fit as that of so many identical candidates."""
        losses = None if self.losses is None else self.losses.repeat(count, axis=0)
        return replace(self, fits=[*self.fits] * count, losses=losses)

    def only(self, candidate: int) -> "SplitFit":
        """Return one candidate's fit."""
        losses = None if self.losses is None else self.losses[candidate : candidate + 1]
        return replace(self, fits=[self.fits[candidate]], losses=losses)

    def wrapped(self, wrap: Callable[[Fitted], Fitted], *, same_predictions: bool) -> "SplitFit":
        """Return the fits inside a wrapper."""
        return replace(
            self, fits=[*map(wrap, self.fits)], losses=self.losses if same_predictions else None
        )


SplitResult: TypeAlias = SplitFit | Declined | Failed
"""What a fast route gives for one training set."""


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

    @property
    def can_lose_terms(self) -> bool:
        """Whether it means the same on fewer terms. Code that picks out columns itself does not."""
        return True

    @property
    def lacks_chances(self) -> bool:
        """Whether it is, or may turn out to be, a classifier that gives no probabilities."""
        return any(part.lacks_chances for part in self.parts)

    @property
    def has_threshold(self) -> bool:
        """Whether it learns the probability from which it calls the event."""
        return any(part.has_threshold for part in self.parts)

    def cautions(self, data: Dataset) -> list[tuple[str, str]]:
        """Return the code and message of each flaw that cross-validation cannot put right."""
        return list(
            dict.fromkeys(caution for part in self.parts for caution in part.cautions(data))
        )

    def batch_key(self) -> Hashable | None:
        """Return a key shared by the candidates that can be fitted together, as on a path."""
        return None

    def shared_work(self) -> Sequence[Hashable]:
        """Return keys for work that its fit needs. Candidates with one in common fit together."""
        return () if (key := self.batch_key()) is None else (key,)

    def fit_together(
        self, candidates: Sequence[Self], train: Dataset, setting: Setting
    ) -> Sequence[Fitted]:
        """Return what fitting each candidate would, sharing work between them."""
        return [candidate.fit(train, setting) for candidate in candidates]

    @property
    def has_fast_route(self) -> bool:
        """Whether ``fit_splits`` is worth asking."""
        return False

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitResult]:
        """Return, for each split, what ``fit_together`` would give; or why it must be refitted."""
        return [NO_ROUTE] * len(splits)

    def leave_one_out(
        self, candidates: Sequence[Self], splits: Splits, *, with_whole: bool
    ) -> Sequence[WorkRecord] | NoFit | None:
        """Return each candidate's record of the folds that follow from one fit to all rows.

        ``splits`` is that fit, which a record may also hold if asked ``with_whole``. Returns a
        reason if the way exists but is not safe here.
        """
        return None


@dataclass(frozen=True, eq=False)
class FormulaLearner(Learner):
    """A learner on the terms of one ``formula``."""

    formula: Formula

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (self.formula,)

    def with_formula(self, formula: Formula) -> Self:
        return replace(self, formula=formula)


@dataclass(frozen=True, eq=False)
class WrappingLearner(Learner):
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

    def check(self, data: Dataset, setting: Setting) -> None:
        self.model.check(data, setting)


def by_batch_key(learners: Sequence[Learner]) -> list[list[int]]:
    """Return the positions of the candidates that can be fitted together."""
    groups: dict[int, list[int]] = {}  # Each is under its first position.
    group_of: dict[Hashable, int] = {}
    for index, learner in enumerate(learners):
        keys = learner.shared_work()
        first, *joined = sorted({group_of.get(key, index) for key in keys} | {index})
        groups[index] = [index]
        for later in joined:
            groups[first] += groups.pop(later)
        if len(joined) > 1:
            group_of = {key: first if old in joined else old for key, old in group_of.items()}
        group_of |= dict.fromkeys(keys, first)
    return [*map(sorted, groups.values())]


def columns_of(learners: Sequence[Learner]) -> list[str]:
    """Return the predictor columns that any of the models reads."""
    formulas = dict.fromkeys(formula for learner in learners for formula in learner.formulas)
    return list(dict.fromkeys(name for formula in formulas for name in formula.columns))


def within(learner: Learner) -> Iterator[Learner]:
    """Yield a model and every model inside it."""
    yield learner
    for part in learner.parts:
        yield from within(part)


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The step from any rows to those that a split trains on."""

    folds: Folds
    split: int

    def __call__(self, data: Dataset) -> Dataset:
        return self.folds.training(data, self.split)


def _totals(data: Dataset, batch: Batch, values: Callable[[Dataset], Sequence[Vector]]) -> Matrix:
    return np.column_stack([*map(batch.cells(data).totals, values(data))])


def needs_rows(no_fit: NoFit) -> str:
    """Return the message for a split that has no fit on partitions, where it cannot be refitted."""
    if isinstance(no_fit, Failed):
        return no_fit.reason
    return (
        f"On partitioned data it cannot be fitted, since {no_fit.reason}. Run it in memory on a "
        "sample, or simplify it: merge rare levels, round a column, drop a near copy, or use "
        "ridge()."
    )


def rows_and_prior_weight(data: Dataset) -> list[Vector]:
    """Return the values whose totals give the mean prior weight, for ``Splits.totals``."""
    return [np.ones(len(data)), data.prior_weight]
