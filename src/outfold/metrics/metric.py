"""What every measure of predictions offers.

Inside, each is a *mean* that is better when lower, such as 1 - AUC. ``finish`` puts it on its
usual scale. Its ``pseudo_losses`` average to that mean and vary as it does, so that one set of
interval rules serves them all.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from outfold.base.arrays import Integers, Matrix, RowIndex, Vector, row_blocks, totals_by
from outfold.base.serialization import Stored
from outfold.base.threads import map_threads
from outfold.data.dataset import Dataset
from outfold.data.target import FollowUp
from outfold.solvers.families import Family

Result = TypeVar("Result")
_ROWS_FOR_BLOCKS = 500_000  # With more rows, sums are made a block at a time.
_MOST_PARTS_IN_BLOCKS = 1_000  # Each block gives a row of sums for every part.
# Labels count as long runs if there are so many, and the first few change only so often.
_FEWEST_FOR_RUNS, _LABELS_SAMPLED, _MOST_CHANGES = 2_000, 200, 4
ROUNDING = 1e-9
"""Predictions that differ by less than this share of their size are taken to be equal."""


@dataclass(frozen=True, eq=False)
class Forecast(Stored):
    """Predicted means, or a row of probabilities for several classes.

    Attributes:
        decided: The class that a classifier's own rule picks; NaN where it has no rule.
        log_density: That of the outcome, per unit of exposure, where a metric needs it.
        scores: The ``decision_function`` of a classifier without probabilities, whose ``values``
            are only ones and zeros. They are NaN if it lacks that too. Of a score that was given,
            such as points, they are the ``values`` too, and nothing is ``decided``.
        common_scale: The ``ordering`` on a scale that all folds share, where rows of different
            folds are to be compared.
        is_constant: Whether the model gives all rows one value, so that any spread comes only
            from refitting it.
        margins: The ``decision_function`` of a classifier of several classes that also has
            probabilities, if the study has a scorer, which may prefer it.
    """

    values: Vector
    decided: Vector | None = None
    log_density: Vector | None = None
    scores: Vector | None = None
    common_scale: Vector | None = None
    is_constant: bool = False
    margins: Matrix | None = None

    @property
    def means(self) -> Vector:
        """The predicted means or probabilities; NaN for a classifier that has none."""
        return self.values if self.scores is None else np.full(self.values.shape, np.nan)

    @property
    def ordering(self) -> Vector:
        """What the model sorts the rows by."""
        return self.values if self.scores is None else self.scores

    @property
    def only_orders(self) -> bool:
        """Whether it is a score with neither probabilities nor a rule that picks a class."""
        return self.scores is not None and self.decided is None

    def called_from(self, threshold: float | None) -> "Forecast":
        """Return it with the event called from a probability on, unless it has its own rule."""
        if threshold is None or self.decided is not None or self.scores is not None:
            return self
        return replace(self, decided=(self.values >= threshold).astype(np.float64))

    def _arrays(self) -> dict[str, Vector]:
        return {name: part for name, part in vars(self).items() if isinstance(part, np.ndarray)}

    def take(self, rows: RowIndex) -> "Forecast":
        """Return some of the rows."""
        taken = {name: part[rows] for name, part in self._arrays().items()}
        return Forecast(**taken, is_constant=self.is_constant)

    @classmethod
    def joined(cls, size: int, pieces: Sequence[tuple[RowIndex, "Forecast"]]) -> "Forecast":
        """Return the forecast of so many rows from those of some; the rest are NaN."""
        if (
            len(pieces) == 1
            and isinstance(pieces[0][0], slice)
            and len(pieces[0][1].values) == size
        ):
            return pieces[0][1]
        arrays: dict[str, Vector] = {"values": np.full(size, np.nan)} if not pieces else {}
        for rows, piece in pieces:
            for name, part in piece._arrays().items():
                if name not in arrays:
                    arrays[name] = np.full((size, *part.shape[1:]), np.nan)
                arrays[name][rows] = part
        return cls(**arrays, is_constant=False)


@dataclass(frozen=True, eq=False)
class Observed:
    """The outcomes that predictions are judged by, in ``count`` parts, such as folds.

    ``weight`` is None where all are 1, and ``labels`` where there is one part.
    """

    values: Vector
    weight: Vector | None
    labels: Integers | None = None
    count: int = 1
    is_block: bool = False
    follow_up: FollowUp | None = None

    @classmethod
    def of(cls, data: Dataset, labels: Integers | None = None, count: int = 1) -> "Observed":
        """Return the outcomes of these rows."""
        weight = data.weight if data.weighted else None
        return cls(data.response, weight, labels, count, follow_up=data.target.follow_up)

    def take(self, rows: RowIndex, labels: Integers | None = None, count: int = 1) -> "Observed":
        """Return some of the rows: as one part, or in the parts that their ``labels`` give."""
        weight = None if self.weight is None else self.weight[rows]
        follow_up = self.follow_up and self.follow_up.take(rows)
        return Observed(self.values[rows], weight, labels, count, follow_up=follow_up)

    @cached_property
    def blocks(self) -> list[tuple[slice, "Observed"]]:
        """Runs of the rows that are short enough to stay in the processor's cache."""
        if len(self.values) <= _ROWS_FOR_BLOCKS:
            return [(slice(None), self)]
        return [(rows, self._block(rows)) for rows in row_blocks(len(self.values))]

    def _block(self, rows: slice) -> "Observed":
        labels = None if self.labels is None else self.labels[rows]
        return replace(self.take(rows, labels, self.count), is_block=True)

    def weighted(self, values: Vector) -> Vector:
        """Return the values times the weights."""
        if self.weight is None:
            return values
        if self.follow_up is not None:  # A censored row has no loss, not even an infinite one.
            values = np.where(self.weight > 0, values, 0)
        return self.weight * values

    def per_weight(self, totals: Vector) -> Vector:
        """Return the rows' totals divided by their weights, and 0 where there is no weight."""
        if self.weight is None:
            return totals
        return np.divide(totals, self.weight, np.zeros(len(totals)), where=self.weight > 0)

    def sums(self, totals: Vector) -> Vector:
        """Return the sum in each part of values that have already been weighted."""
        return replace(self, weight=None).totals(totals)

    def totals(self, values: Vector) -> Vector:
        """Return the weighted total of the values in each part."""
        with np.errstate(all="ignore"):
            if self.labels is None:
                return np.array([self.weighted(values).sum()])
            if (runs := self._runs) is not None:
                return totals_by(
                    self.labels[runs], np.add.reduceat(self.weighted(values), runs), self.count
                )
            return totals_by(
                self.labels if self.is_block else self._wide_labels,
                self.weighted(values),
                self.count,
            )

    def is_flat_within_parts(self, values: Vector) -> bool:
        """Return whether each part gives all its rows one value, but for rounding."""
        labels = np.zeros(len(values), dtype=np.intp) if self.labels is None else self.labels
        for rows in (slice(_LABELS_SAMPLED), slice(None)):  # The first few usually settle it.
            by_part = np.zeros((self.count, *values.shape[1:]))
            by_part[labels[rows]] = values[rows]
            if not np.allclose(values[rows], by_part[labels[rows]], rtol=ROUNDING, atol=0):
                return False
        return True

    @cached_property
    def _runs(self) -> Integers | None:
        """Where each run of one label starts, if the runs are long: summing those is quicker."""
        assert self.labels is not None
        if len(self.labels) < _FEWEST_FOR_RUNS:
            return None
        if np.count_nonzero(np.diff(self.labels[:_LABELS_SAMPLED])) > _MOST_CHANGES:
            return None
        return np.append(0, np.flatnonzero(self.labels[1:] != self.labels[:-1]) + 1)

    @cached_property
    def _wide_labels(self) -> Integers:
        """The labels in the type that ``bincount`` takes, unless that copy would be large."""
        assert self.labels is not None
        is_large = len(self.labels) > _ROWS_FOR_BLOCKS
        return self.labels if is_large else self.labels.astype(np.intp, copy=False)

    @cached_property
    def part_weights(self) -> Vector:
        """Each part's weight."""
        return self.totals(np.broadcast_to(1.0, len(self.values)))

    @cached_property
    def parts(self) -> list[tuple[RowIndex, Vector, Vector]]:
        """Each part's rows, with their outcomes and weights. Meant for parts that are few."""
        members: list[RowIndex] = [slice(None)]
        if self.labels is not None:
            labels = self.labels.astype(np.min_scalar_type(self.count), copy=False)
            sizes = (
                np.bincount(labels[block], minlength=self.count)
                for block in row_blocks(len(labels))
            )
            ends = np.cumsum(sum(sizes, np.zeros(self.count, dtype=np.intp)))
            if (labels[1:] >= labels[:-1]).all():
                members = [slice(*pair) for pair in pairwise([0, *ends.tolist()])]
            else:
                members = [*np.split(np.argsort(labels, kind="stable"), ends[:-1])]
        weight = np.ones(len(self.values)) if self.weight is None else self.weight
        return map_threads(
            lambda rows: (rows, self.values[rows], weight[rows]), members, 2 * len(weight)
        )


class Metric(ABC):
    """A measure of predictions, made from sums over the rows of each fold.

    Each kind is a frozen dataclass whose ``str`` is its name, listed in ``catalogue.METRICS``.
    """

    higher_is_better = False
    ranks = True
    """Whether a lower mean is better, so that it can rank and tune."""
    ideal = 1.0
    """The best value of a metric that does not rank."""
    adds = True
    """Whether ``sums`` of separate rows add, so that it works on partitions."""
    within_folds = False
    """Whether it compares rows with each other, and so must know their folds."""
    needs_density = False
    needs_chances = True
    """Whether it needs a classifier's probabilities."""
    needs_ordering = False
    """Whether it needs either a classifier's probabilities or its scores."""
    needs_spread = False
    """Whether it is undefined for a model that gives all rows one value."""
    lowest, highest = 0.0, np.inf
    """The range of the mean."""

    @property
    @abstractmethod
    def title(self) -> str:
        """The metric in words."""

    @abstractmethod
    def sums(self, observed: Observed, forecast: Forecast) -> Matrix:
        """Return a row of sums for each part. Such rows add, and end with the weight."""

    def mean(self, sums: Matrix) -> Any:
        """Return the mean that each row of sums gives; NaN where it is undefined."""
        with np.errstate(all="ignore"):
            return sums[..., 0] / sums[..., -1]

    def linearised(self, sums: Matrix, pooled: Vector) -> Matrix:
        """Return the total pseudo-loss behind each row of sums, given the ``pooled`` row."""
        return sums[..., 0]

    @abstractmethod
    def pseudo_losses(self, observed: Observed, forecast: Forecast, pooled: Vector) -> Vector:
        """Return each row's loss or, if the mean is no plain average, its linear stand-in."""

    def finish(self, mean: Any) -> Any:
        """Return the reported figure for a mean."""
        return 1 - mean if self.higher_is_better else mean

    def for_study(
        self, family: Family, data: Dataset, mean_response: Callable[[], float]
    ) -> "Metric":
        """Return the metric as it applies to a study, refusing a response that it does not suit."""
        return self

    def renamed(self, name: str) -> "Metric":
        """Return one of the user's metrics under another name. The others keep theirs."""
        return self

    @property
    def calls_classes(self) -> bool:
        """Whether it judges the class that is called. It then has a field ``threshold``."""
        return not (self.needs_chances or self.needs_ordering)

    def lacks_input(self, forecast: Forecast) -> bool:
        """Return whether a classifier gives less than the metric needs."""
        if forecast.scores is None:
            return False
        if forecast.only_orders:
            return not self.needs_ordering
        return self.needs_chances or (self.needs_ordering and bool(np.isnan(forecast.scores).any()))

    def why_undefined(self, observed: Observed, forecast: Forecast) -> str:
        """Return why these predictions have no value of the metric."""
        if forecast.only_orders and self.lacks_input(forecast):
            return "it gives a score, not a probability; use --loss auc, or wrap it in calibrate()"
        if forecast.scores is not None and self.lacks_input(forecast):
            if np.isnan(forecast.scores).any():
                return "the classifier gives neither probabilities nor a score for each class"
            return "the classifier gives no probabilities; wrap it in calibrate()"
        if self.needs_density:
            return "the model has no distribution that can give these outcomes"
        if not self.scores_single_rows:
            return "it compares rows within a fold, and no fold holds enough of them"
        return "the predictions or the outcomes do not vary"

    def deviance_share(self, family: Family) -> float | None:
        """Return the factor that turns a row's deviance in ``family`` into its loss, if any."""
        return None

    @property
    def quantile(self) -> float | None:
        """The quantile that it is best to predict, if that is not the mean."""
        return None

    @property
    def scores_single_rows(self) -> bool:
        """Whether a fold of one row has a value."""
        return not self.within_folds

    @property
    def is_users(self) -> bool:
        """Whether it runs the user's code, which may not be safe on threads."""
        return False

    def _in_blocks(
        self, function: Callable[[slice, Observed], Result], observed: Observed
    ) -> list[Result]:
        splittable = self.adds and not self.is_users and observed.count <= _MOST_PARTS_IN_BLOCKS
        blocks = observed.blocks if splittable else [(slice(None), observed)]
        return map_threads(lambda block: function(*block), blocks, 4 * len(observed.values))

    def sums_in_blocks(self, observed: Observed, forecast: Forecast) -> Matrix:
        """Return ``sums``, with no working array as long as very many rows."""
        parts = self._in_blocks(lambda rows, block: self.sums(block, forecast.take(rows)), observed)
        with np.errstate(all="ignore"):
            return np.asarray(sum(parts[1:], parts[0]))

    def weighted_losses(self, observed: Observed, forecast: Forecast, pooled: Vector) -> Vector:
        """Return the ``pseudo_losses`` times the weights, a block at a time if rows are many."""
        if len(observed.blocks) == 1:
            return observed.weighted(self.pseudo_losses(observed, forecast, pooled))
        losses = np.empty(len(observed.values))

        def fill(rows: slice, block: Observed) -> None:
            losses[rows] = block.weighted(self.pseudo_losses(block, forecast.take(rows), pooled))

        self._in_blocks(fill, observed)
        return losses

    def of(self, observed: Observed, forecast: Forecast) -> float:
        """Return the mean over all the rows."""
        return float(self.mean(self.sums(observed, forecast).sum(axis=0)))


class Interval(NamedTuple):
    """A standard error and the limits made from it."""

    se: float
    lower: float
    upper: float


def enclosing(first: Interval, second: Interval) -> Interval:
    """Return the narrowest interval that holds both."""
    return Interval(
        max(first.se, second.se), min(first.lower, second.lower), max(first.upper, second.upper)
    )
