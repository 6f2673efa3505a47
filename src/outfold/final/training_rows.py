"""What a final model's training rows held, and notes on new rows that are unlike them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Mask, Vector
from outfold.base.errors import counted, list_some
from outfold.base.reasons import Unavailable
from outfold.data.columns import Column, Factor, date_label
from outfold.data.dataset import Dataset
from outfold.data.prepare import missing_flag
from outfold.data.row_names import describe_rows
from outfold.data.table import Convention, SharedMemory
from outfold.data.to_polars import is_pandas
from outfold.data.training_columns import Distribution, TrainingColumn, describe_column
from outfold.engine.additive import Additive
from outfold.engine.fitted import Fitted, Remark
from outfold.final.effect_inputs import EffectInputs, ModelToTabulate, gather
from outfold.final.grids import KeyType
from outfold.final.profiles import PartialDependence
from outfold.final.tallies import MOST_VALUES, DistinctValues, GridTallies
from outfold.metrics.loss import Loss
from outfold.solvers.solution import Covariance
from outfold.study.study import Study
from outfold.summary.notes import describe_tariff_remark
from outfold.terms.formula import Formula
from outfold.terms.functions import level_parts, makes_levels
from outfold.terms.nodes import Call, Name, Node, columns_in

_COLUMNS_DESCRIBED = 6  # Each gets a warning of its own, and any others share one.

_ROWS_FOR_SHARES = 50_000
"""Sampling so many adds 0.0002 to the stability index of ten bands, of which 0.1 matters."""
_LARGER = 2
"""Times the largest in training. A leap year, or a policy of 18 months, is no change of units."""
_OTHER_UNITS = 8
"""A ratio that shorter terms seldom explain. Close units, as months and years, give 12."""
_ROWS_FOR_A_MEDIAN = 20
"""Fewer rows may all be short policies by chance."""
_FAR_OTHER_UNITS = 100
"""The ratio for those fewer rows. Days and years give 365; few policies last only three days."""


class SimplifyingCost(NamedTuple):
    """The training rows' loss by a model and by its simplified tariff, and the loss's ``title``.

    ``total_ratio`` is the tariff's total price over the model's.
    """

    model_loss: float
    loss: float
    title: str
    total_ratio: float


def _losses_and_prices(data: Dataset, fits: Sequence[Fitted], loss: Loss) -> Vector:
    """Return the rows' total weight, and then each fit's total loss and total price."""
    totals = [data.weight.sum()]
    for fit in fits:
        prices = fit.predict(data.features).values
        totals += [data.weight @ loss.per_row(data.response, prices), data.weight @ prices]
    return np.array(totals)


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The rows behind one fit. Nothing is worked out from them until it is wanted.

    ``link`` is that of the study's family, and ``shared`` any memory of the caller's that they use.
    """

    tallies: GridTallies
    level: float
    link: str
    covariances: Callable[[], Sequence[Covariance | Unavailable]]
    folds: tuple[Fitted, ...]
    shared: SharedMemory | None
    loss: Loss

    @property
    def has_time(self) -> bool:
        """Whether the rows are in time."""
        return self.tallies.rows.sample.time is not None

    def subject(self, fitted: Fitted, model: Additive) -> ModelToTabulate:
        """Return a fit with all that is needed to tabulate it, intervals included."""
        return ModelToTabulate(fitted, model, self.covariances, self.folds)

    def effect_inputs(self, fitted: Fitted, model: Additive) -> EffectInputs:
        """Return what the effects and the rating table of a sum of terms need."""
        self._require_unchanged()
        return gather(self.tallies, [self.subject(fitted, model)], self.level)[0]

    def dependence(self, fitted: Fitted, columns: Sequence[str]) -> pl.DataFrame:
        """Return the partial dependence of a fit that is no sum of terms."""
        self._require_unchanged()
        return PartialDependence(fitted, columns, self.tallies, self.link).frame()

    def cost_of(self, tariff: Fitted, model: Fitted, columns: Collection[str]) -> SimplifyingCost:
        """Return how a tariff does on these rows, beside the model that it simplifies."""
        self._require_unchanged()
        with np.errstate(all="ignore"):
            totals = self.tallies.rows.reduce(
                columns, _losses_and_prices, (model, tariff), self.loss
            )
            losses, prices = self.loss.finish(totals[1::2] / totals[0]).tolist(), totals[2::2]
            return SimplifyingCost(
                losses[0], losses[1], self.loss.title, float(prices[1] / prices[0])
            )

    def _require_unchanged(self) -> None:
        if self.shared is not None:
            self.shared.require_unchanged()


def key_types(study: Study) -> dict[str, KeyType]:
    """Return each predictor's type. For pandas' numbered categories, it is that of the numbers."""
    schema, features = study.table.frame.schema, study.data.features
    types = {name: KeyType.of(schema[name]) for name in features.columns if name in schema}
    if not _is_pandas_frame(study.source):
        return types
    for name, kind in study.source.dtypes.items():
        if str(kind) == "category" and str(name) in types and kind.categories.dtype.kind in "iuf":
            types[str(name)] = KeyType("Float64" if kind.categories.dtype.kind == "f" else "Int64")
    return types


def _is_pandas_frame(source: object) -> bool:
    return is_pandas(source) and hasattr(source, "columns")


class TrainingColumns:
    """Describes a study's columns, each once however many models read it."""

    def __init__(self, study: Study, tallies: GridTallies) -> None:
        self._study, self._tallies = study, tallies
        self._described: dict[tuple[str, bool, bool], TrainingColumn] = {}

    def of(self, used: Collection[str], formulas: Sequence[Formula]) -> dict[str, TrainingColumn]:
        """Return what the columns that some formulas read held in training."""
        as_levels, as_numbers = _uses(formulas)
        flags = {missing_flag(name) for name in self._study.data.features.incomplete}
        return {
            name: self._describe(name, name in as_levels, name in as_numbers)
            for name in used
            if name not in flags
        }

    @cached_property
    def exposure(self) -> TrainingColumn | None:
        """What the exposure held, if there is one."""
        data = self._study.data
        if data.features.exposure is None:
            return None
        return describe_column(data.features.exposure, self._convention(str(data.roles.exposure)))

    @cached_property
    def exposure_median(self) -> float | None:
        """The median exposure, if there is one. Of many rows, a sample's is near enough."""
        exposure = self._tallies.sample.exposure
        return None if exposure is None else float(np.median(exposure))

    @cached_property
    def _drawn(self) -> Integers:
        """Rows at random. Equal steps could fall on one month every time."""
        count = len(self._study.data)
        return np.random.default_rng(0).choice(count, min(count, _ROWS_FOR_SHARES), replace=False)

    @cached_property
    def _drawn_groups(self) -> Integers | None:
        group = self._study.data.group
        return None if group is None else np.unique(group[self._drawn], return_inverse=True)[1]

    def _convention(self, name: str) -> Convention:
        return self._study.table.convention(name)

    def _describe(self, name: str, as_levels: bool, extrapolates: bool) -> TrainingColumn:
        if (key := (name, as_levels, extrapolates)) not in self._described:
            described = describe_column(
                self._values(name),
                self._convention(name),
                dated=name in self._study.data.features.dates,
                filled=name in self._study.dropped.filled,
                as_levels=as_levels,
                extrapolates=extrapolates,
            )
            drawn = self._study.data.features.columns[name][self._drawn]
            distribution = Distribution.of(drawn, self._drawn_groups)
            self._described[key] = replace(described, distribution=distribution)
        return self._described[key]

    def _values(self, name: str) -> Column:
        """Return a column or, of partitions, enough of its values to stand for it."""
        column = self._study.data.features.columns[name]
        if self._study.rows.in_memory or isinstance(column, Factor):
            return column
        held = self._distinct_values[name,]
        return np.array(held.bounds) if held.distinct is None else held.values()

    @cached_property
    def _distinct_values(self) -> Mapping[tuple[str, ...], DistinctValues]:
        formulas = [formula for learner in self._study.learners for formula in learner.formulas]
        as_levels, columns = _uses(formulas)[0], self._study.data.features.columns
        numeric = (name for name in columns if not self._tallies.is_text(name))
        return self._tallies.distinct_values(
            {(name,): np.inf if name in as_levels else MOST_VALUES for name in numeric}
        )


def _uses(formulas: Sequence[Formula]) -> tuple[set[str], set[str]]:
    """Return the columns that some term takes for levels, and those that some takes for numbers."""
    as_levels, as_numbers = set[str](), set[str]()
    variables = {variable for formula in formulas for variable in formula.variables}
    for variable in chain.from_iterable(map(_by_column, variables)):
        if (name := _column_of_levels(variable)) is not None:
            as_levels.add(name)
        else:
            as_numbers.update(columns_in(variable))
    return as_levels, as_numbers


def _by_column(variable: Node) -> list[Node]:
    """Return a term such as ``random(a:b)`` as one for each column, and any other as it is."""
    if not isinstance(variable, Call) or not variable.parts:
        return [variable]
    first, *others = variable.parts
    return [variable.with_children([part, *others]) for part in level_parts(first)]


def _column_of_levels(variable: Node) -> str | None:
    """Return the column whose every value the variable takes for a level, if there is one."""
    if not isinstance(variable, Call):
        return None
    inner, takes_levels = variable.parts[0], makes_levels(variable)
    if isinstance(inner, Name):
        return inner.name if takes_levels else None
    return _column_of_levels(inner) if takes_levels or variable.function == "band" else None


def unusual_row_notes(
    inputs: Mapping[str, TrainingColumn],
    columns: Mapping[str, Column],
    scored: Mask,
    remarks: Sequence[Remark],
) -> list[str]:
    """Return notes on the ``scored`` rows with a new level or gap, or a value out of range.

    ``remarks`` are the model's own, and add what no one column shows.
    """
    unseen = {name: training.unseen(columns[name]) & scored for name, training in inputs.items()}
    outside = {name: training.outside(columns[name]) & scored for name, training in inputs.items()}
    notes = []
    for name in _described(unseen):
        rows = _describe(np.flatnonzero(unseen[name]), columns[name], inputs[name])
        notes.append(f"A new level of {name!r}, which no training row held, is in {rows}.")
    notes += _others(unseen, "New levels are also in")
    for name in _described(outside):
        rows = _describe(np.flatnonzero(outside[name]), columns[name], inputs[name])
        low, high = map(inputs[name].label, inputs[name].bounds or ())
        notes.append(f"{name!r} is outside its training range, {low} to {high}, in {rows}.")
    notes += _others(outside, "Values outside the training range are also in")
    for name, training in inputs.items():
        column = columns[name]
        is_gap = column.codes < 0 if isinstance(column, Factor) else np.isnan(column)
        if not training.filled and len(rows_lacking := np.flatnonzero(is_gap & scored)):
            notes.append(
                f"{name!r} had no gap in training, so it gets its average effect where it is "
                f"missing: {describe_rows(rows_lacking)}."
            )
    for remark in remarks:
        explained = np.zeros(len(scored), dtype=bool)
        for name in unseen.keys() & set(remark.columns):
            explained |= unseen[name]
        if len(rows_left := remark.rows[~explained[remark.rows]]):
            notes += _remark_note(remark, rows_left)
    return notes


def _affected(rows_by_column: Mapping[str, Mask]) -> list[str]:
    """Return the columns with any such rows, from the one with most."""
    counts = {name: int(rows.sum()) for name, rows in rows_by_column.items()}
    return sorted((name for name in counts if counts[name]), key=lambda name: -counts[name])


def _described(rows_by_column: Mapping[str, Mask]) -> list[str]:
    """Return the columns that get a note of their own."""
    return _affected(rows_by_column)[:_COLUMNS_DESCRIBED]


def _others(rows_by_column: Mapping[str, Mask], opening: str) -> list[str]:
    """Return one note on the affected columns that get none of their own, if there are any."""
    if not (names := _affected(rows_by_column)[_COLUMNS_DESCRIBED:]):
        return []
    rows = np.flatnonzero(np.logical_or.reduce([rows_by_column[name] for name in names]))
    columns = f"{counted(len(names), 'more column')} ({list_some(names, 20)})"
    return [f"{opening} {columns}, in {describe_rows(rows)}."]


def _describe(rows: Integers, column: Column, training: TrainingColumn) -> str:
    """Return a count of rows, with the first few positions and values."""
    first_values = column[rows[:1000]]
    values: Iterable[object]
    if isinstance(first_values, Factor):
        values = first_values.labels()
    else:
        values = (
            map(date_label, first_values.tolist())
            if training.kind == "date"
            else first_values.tolist()
        )
    return describe_rows(rows, np.array(list(dict.fromkeys(values)), dtype=object))


def _remark_note(remark: Remark, rows: Integers) -> list[str]:
    """Return a note on the rows of which a model remarked something."""
    if remark.code in ("outside_table", "not_in_table"):
        return [describe_tariff_remark(replace(remark, rows=rows))]
    if remark.code == "unseen_level":
        return [
            f"A new level of a term in {list_some(remark.columns)}, such as a band or combination "
            f"that no training row held, is in {describe_rows(rows)}."
        ]
    if remark.code == "not_estimable":
        return [
            "Columns that were exactly collinear (aliased) in training are not so in "
            f"{describe_rows(rows)}; the later one was ignored."
        ]
    by = f" in {list_some(remark.columns)}" if remark.columns else ""
    return [
        f"The prediction is a certainty (exactly 0, or a chance of 1) in {describe_rows(rows)}, "
        f"since all the similar training rows{by} had the same outcome, though they may be few. Do "
        "not rely on it: refit with a penalty, such as ridge(), or credibility() for a rare level."
    ]


def unusual_exposure_notes(
    name: str, exposure: Vector, bounds: tuple[float, float], median: float | None
) -> list[str]:
    """Return a note if the exposure is far beyond its training ``bounds``, or off its ``median``.

    The median is needed because the ranges of two units may overlap: one year reads as one day.
    """
    low, high = bounds
    remedy = "Predictions grow with it, so check that it is in the same units."
    is_beyond = (exposure > _LARGER * high) | ((exposure > 0) & (exposure < low / _OTHER_UNITS))
    positive = exposure[exposure > 0]
    if median is not None and len(positive):
        typical = float(np.median(positive))
        limit = _OTHER_UNITS if len(positive) >= _ROWS_FOR_A_MEDIAN else _FAR_OTHER_UNITS
        if not 1 / limit < typical / median < limit:
            return [
                f"The exposure {name!r} has a median of {typical:.4g}, and had {median:.4g} in "
                f"training. {remedy}"
            ]
    if len(rows := np.flatnonzero(is_beyond)):
        return [
            f"The exposure {name!r} is far outside its training range, {low:.4g} to {high:.4g}, in "
            f"{describe_rows(rows, exposure[rows])}. {remedy}"
        ]
    return []
