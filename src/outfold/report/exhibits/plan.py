"""The first step: which exhibits suit a study, and the edges of their bins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from outfold.arrays import Integers, totals_by
from outfold.data.columns import Column, Factor
from outfold.folds.folds import Folds
from outfold.report.exhibits.bins import Bins, Edges, Levels, SplitEdges
from outfold.report.exhibits.piece import Piece
from outfold.stats.loss import Loss
from outfold.study.schema import Summary

MOST_FEATURED = 4
MOST_PREDICTORS = 1_000
MOST_SPLITS = 2_000
_MOST_LEVELS, _MOST_CONFUSED_CLASSES, _MOST_CALIBRATED_CLASSES = 16, 20, 6
_FEWEST_ROWS, _ROWS_PER_BIN, _ROWS_PER_FOLD_BIN, _LORENZ_BINS = 20, 30, 3, 100


@dataclass(frozen=True, eq=False)
class Outline:
    """What exhibits must know of a study, besides its summary and its rows.

    Attributes:
        columns: The predictors that each candidate reads.
        splits: The number of splits, over all repeats.
        train_rows: Each split's training rows; None if it trains on all that it does not hold out.
        spans: For rolling folds, where each split's training and held-out periods start and stop,
            counted in rows from the earliest.
        fold_names: The user's label or the period of each fold, if it has one.
        dates: The columns that count days since 1970.
        error_bars: False if a group can lie in several pieces, which would make them too narrow.
    """

    loss: Loss
    columns: Mapping[str, Sequence[str]]
    splits: int
    train_rows: Integers | None = None
    spans: Integers | None = None
    fold_names: Sequence[str] | None = None
    dates: frozenset[str] = frozenset()
    error_bars: bool = True

    @classmethod
    def of(cls, folds: Folds, loss: Loss, columns: Mapping[str, Sequence[str]]) -> "Outline":
        """Return the outline of folds that are in memory."""
        outline = cls(loss, columns, folds.count, fold_names=folds.names)
        if folds.exhaustive or folds.count > MOST_SPLITS:
            return outline
        first = folds.partitions[0]
        if folds.kind == "rolling" and len(folds.partitions) == 1 and first.windows is not None:
            spans = np.append(0, np.cumsum(np.bincount(first.labels)))[first.windows]
            return replace(outline, train_rows=spans[:, 1] - spans[:, 0], spans=spans)
        sizes = [len(folds.train(split)) for split in range(folds.count)]
        return replace(outline, train_rows=np.array(sizes))


@dataclass(frozen=True, eq=False)
class Binning:
    """One set of bins of one exhibit, in which the response and ``models`` are averaged.

    Entries are sorted by a ``column``, the first model's ``prediction``, or the ``ratio`` or
    ``difference`` of two models. ``label`` is the class that counts as the event, of several.
    """

    exhibit: str
    by: Literal["column", "prediction", "ratio", "difference"]
    models: tuple[str, ...]
    column: str = ""
    label: int | None = None
    bins: Bins = Levels(())  # noqa: RUF009  # Frozen.

    def view(self, piece: Piece) -> Piece:
        """Return the piece with one number as each entry's response."""
        return piece if self.label is None else piece.of_class(self.label)

    def values(self, view: Piece) -> Column:
        """Return what each entry is sorted by."""
        if self.by == "column":
            return view.column(self.column)
        first = view.predicted[self.models[0]]
        if self.by == "prediction":
            return first
        second = view.predicted[self.models[1]]
        if self.by == "ratio":
            with np.errstate(all="ignore"):
                return first / second
        # Models that agree up to rounding must not be sorted by that rounding.
        return np.where(np.abs(first - second) > 1e-9 * np.abs(first), first - second, 0.0)

    def settle(self, sample: Piece, splits: int, count: int) -> "Binning":
        """Return the binning with at most ``count`` bins of equal weight, or one for each level."""
        values = self.values(self.view(sample))
        if isinstance(values, Factor):
            return replace(self, bins=Levels.heaviest(values, sample.weight, _MOST_LEVELS))
        if self.by == "column":
            return replace(self, bins=Edges.even(values, sample.weight, count, _MOST_LEVELS))
        if 1 < splits <= min(MOST_SPLITS, len(values) / count / _ROWS_PER_FOLD_BIN):
            entries = pl.DataFrame({"value": values, "split": sample.splits})
            # Equal predictions in two folds, as a fixed tariff makes, must share a bin.
            if entries["value"].n_unique() == entries.n_unique():
                return replace(self, bins=SplitEdges.even(values, sample, splits, count))
        return replace(self, bins=Edges.even(values, sample.weight, count))


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that a piece's sums depend on. ``lorenz`` has each model's edges in each split."""

    summary: Summary
    outline: Outline
    models: tuple[str, ...]
    classes: tuple[str, ...]
    binnings: tuple[Binning, ...]
    lorenz: Mapping[str, SplitEdges]

    @property
    def by_split(self) -> bool:
        """Whether the splits are few enough, and large enough, to be listed."""
        splits, summary = self.outline.splits, self.summary
        return splits <= MOST_SPLITS and splits < summary["rows"] * summary["folds"]["repeats"]

    @property
    def confusion(self) -> bool:
        """Whether to count each class against the class predicted."""
        return bool(self.models) and 2 < len(self.classes) <= _MOST_CONFUSED_CLASSES


def featured_models(summary: Summary) -> list[str]:
    """Return the few models that exhibits show.

    They are the best, the baseline, the one-SE choice, and the next best of other sweeps or models.
    """
    models = summary["models"]
    usable = [own["name"] for own in models if own["status"] == "ok"]
    usable = usable or [own["name"] for own in models if own["status"] == "infinite"]
    wanted = (summary["best"], summary.get("baseline"), summary["one_se"])
    featured = list(dict.fromkeys(name for name in wanted if name in usable and name))
    parents = {name.rpartition("[")[0] or name for name in featured}
    for name in usable:
        if (parent := name.rpartition("[")[0] or name) not in parents:
            parents.add(parent)
            featured.append(name)
    return (featured if len(featured) > 1 else usable[:2])[:MOST_FEATURED]


def plan_exhibits(
    sample: Piece, summary: Summary, outline: Outline, models: Sequence[str] | None = None
) -> Plan:
    """Return the exhibits that suit the study, with edges from ``sample`` (or all rows)."""
    wanted = featured_models(summary) if models is None else models
    shown = tuple(name for name in wanted if np.isfinite(sample.predicted[name]).all())
    # Without predictors, a model's predictions differ only by fold, and would sort rows backwards.
    varying = [name for name in shown if outline.columns[name]]
    classes, rows = sample.data.classes, len(sample.rows) // summary["folds"]["repeats"]
    if not shown or rows < _FEWEST_ROWS:
        return Plan(summary, outline, shown, classes, (), {})
    if len(classes) > 2:
        shares = totals_by(sample.observed.astype(np.intp), sample.weight, len(classes))
        common = np.sort(np.argsort(-shares, kind="stable")[:_MOST_CALIBRATED_CLASSES]).tolist()
        wishes = [
            (Binning("calibration", "prediction", (name,), label=label), 10)
            for label in common
            for name in varying
        ]
    else:
        wishes = _by_prediction(sample, shown, varying, summary["family"]) + _by_column(
            sample, shown, outline
        )
    events = int(np.count_nonzero(sample.observed)) // summary["folds"]["repeats"]
    most = max(min(rows, 3 * events) // _ROWS_PER_BIN, 3)
    binnings = tuple(
        binning.settle(sample, outline.splits, min(count, most)) for binning, count in wishes
    )
    ranked = {own["name"] for own in summary["models"] if own["gini"] is not None}
    lorenz = {
        name: SplitEdges.even(sample.predicted[name], sample, outline.splits, _LORENZ_BINS)
        for name in varying
        if name in ranked
    }
    return Plan(summary, outline, shown, classes, binnings, lorenz)


def _by_prediction(
    sample: Piece, shown: tuple[str, ...], varying: Sequence[str], family: str
) -> list[tuple[Binning, int]]:
    wishes = [(Binning("calibration", "prediction", (name,)), 20) for name in varying]
    wishes += [(Binning("lift", "prediction", (name,)), 10) for name in varying]
    for rival in shown[1:]:
        pair = (shown[0], rival)
        first, second = (sample.predicted[name] for name in pair)
        positive = family != "gaussian" and min(first.min(), second.min()) > 0
        if set(pair) & set(varying) and not np.allclose(first, second, rtol=1e-7, atol=0):
            wishes.append((Binning("double_lift", "ratio" if positive else "difference", pair), 10))
    return wishes


def _by_column(
    sample: Piece, shown: tuple[str, ...], outline: Outline
) -> list[tuple[Binning, int]]:
    roles = sample.data.roles
    # A predictor that only another model reads may show what the featured ones miss.
    used = (name for model in (*shown, *outline.columns) for name in outline.columns[model])
    names = [name for name in dict.fromkeys(used) if name not in (roles.exposure, roles.time)]
    exhibits = dict.fromkeys(names[:MOST_PREDICTORS], "by_predictor")
    exhibits |= {roles.time: "by_predictor"} if roles.time else {}
    exhibits |= {roles.exposure: "by_exposure"} if roles.exposure else {}
    return [(Binning(exhibit, "column", shown, name), 12) for name, exhibit in exhibits.items()]
