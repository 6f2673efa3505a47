"""The second step: sums in each bin, which add across pieces."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from outfold.arrays import Integers, Matrix, Vector, totals_by
from outfold.data.columns import Factor, date_label, number_label
from outfold.report.exhibits.piece import Piece
from outfold.report.exhibits.plan import Binning, Plan

MOST_ROWS = 15
_MOST_DESCRIBED = 8


@dataclass(frozen=True, eq=False)
class Tally:
    """One binning's sums, each with a value for every bin.

    ``value``, ``actual`` and ``expected`` (a row for each model) are weighted sums. ``moments`` has
    the number of independent units, then sums over them of r * r, r * w and w * w, where r is the
    unit's weighted residual under the first model and w its weight.
    """

    low: Vector
    high: Vector
    entries: Vector
    events: Vector
    weight: Vector
    value: Vector
    actual: Vector
    expected: Matrix
    moments: Matrix

    def __add__(self, other: "Tally") -> "Tally":
        sums = {name: own + getattr(other, name) for name, own in vars(self).items()}
        ends = {"low": np.fmin(self.low, other.low), "high": np.fmax(self.high, other.high)}
        return Tally(**(sums | ends))


@dataclass(frozen=True, eq=False)
class Sums:
    """All that the exhibits need of some rows. Its size does not depend on their number.

    ``splits`` has each split's entries, weight and weighted response; ``lorenz`` the last two, for
    each split and bin. ``worst`` holds the rows that add most to ``loss``.
    """

    tallies: tuple[Tally, ...]
    splits: Matrix
    lorenz: Mapping[str, Matrix]
    confusion: Vector
    loss: float
    worst: pl.DataFrame

    def __add__(self, other: "Sums") -> "Sums":
        worst = pl.concat([self.worst, other.worst])
        return Sums(
            tuple(a + b for a, b in zip(self.tallies, other.tallies, strict=True)),
            self.splits + other.splits,
            {name: own + other.lorenz[name] for name, own in self.lorenz.items()},
            self.confusion + other.confusion,
            self.loss + other.loss,
            _largest(worst) if worst.width else worst,
        )


def sum_piece(plan: Plan, piece: Piece) -> Sums:
    """Return one piece's sums."""
    splits, confusion, weight = np.zeros((3, 0)), np.zeros(0), piece.weight
    if plan.by_split:
        values = (np.ones(len(weight)), weight, weight * piece.observed)
        splits = np.array([totals_by(piece.splits, own, plan.outline.splits) for own in values])
    if plan.confusion:
        count, guessed = len(plan.classes), piece.predicted[plan.models[0]].argmax(axis=1)
        confusion = totals_by(piece.observed.astype(np.intp) * count + guessed, weight, count**2)
    return Sums(
        tuple(_tally(binning, binning.view(piece)) for binning in plan.binnings),
        splits,
        {name: _lorenz(plan, piece, name) for name in plan.lorenz},
        confusion,
        *(_worst_rows(plan, piece) if plan.models else (0.0, pl.DataFrame())),
    )


def _tally(binning: Binning, piece: Piece) -> Tally:
    values, weight, count = binning.values(piece), piece.weight, binning.bins.count
    codes = binning.bins.codes(values, piece)
    low, high, value = np.full((3, count), np.nan)
    if not isinstance(values, Factor):
        np.fmin.at(low, codes, values)
        np.fmax.at(high, codes, values)
        value = totals_by(codes, weight * values, count)
    residual = weight * (piece.observed - piece.predicted[binning.models[0]])
    return Tally(
        low,
        high,
        np.bincount(codes, minlength=count).astype(np.float64),
        totals_by(codes, piece.observed != 0, count),
        totals_by(codes, weight, count),
        value,
        totals_by(codes, weight * piece.observed, count),
        np.array([totals_by(codes, weight * piece.predicted[m], count) for m in binning.models]),
        _moments(codes, count, piece.units, residual, weight),
    )


def _moments(
    codes: Integers, count: int, units: Integers | None, residual: Vector, weight: Vector
) -> Matrix:
    if units is not None:
        cells, cell_of = np.unique(units.astype(np.int64) * count + codes, return_inverse=True)
        codes = cells % count
        residual, weight = totals_by(cell_of, residual), totals_by(cell_of, weight)
    with np.errstate(over="ignore"):
        products = (np.ones(len(codes)), residual * residual, residual * weight, weight * weight)
    return np.array([totals_by(codes, own, count) for own in products])


def _lorenz(plan: Plan, piece: Piece, model: str) -> Matrix:
    bins, splits = plan.lorenz[model], plan.outline.splits
    codes = piece.splits.astype(np.intp) * bins.count + bins.codes(piece.predicted[model], piece)
    values = (piece.weight, piece.weight * piece.observed)
    return np.array([totals_by(codes, v, splits * bins.count).reshape(splits, -1) for v in values])


def _largest(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort("loss", "row", descending=[True, False]).head(MOST_ROWS)


def _worst_rows(plan: Plan, piece: Piece) -> tuple[float, pl.DataFrame]:
    """Return the first model's total loss, and the rows that add most to it."""
    data, model = piece.data, plan.models[0]
    predicted = piece.predicted[model]
    with np.errstate(over="ignore"):
        losses = piece.weight * plan.outline.loss.per_row(piece.observed, predicted)
    by_row, times = totals_by(piece.rows, losses, len(data)), np.bincount(piece.rows)
    scored = np.flatnonzero(times)
    at = scored[np.argsort(-by_row[scored], kind="stable")[:MOST_ROWS]]
    if predicted.ndim == 2:
        predicted = predicted[np.arange(len(predicted)), piece.observed.astype(np.intp)]
    worst, mean = data.take(at), totals_by(piece.rows, predicted)[at] / times[at]
    exposure = worst.features.exposure
    columns = {
        "row": worst.features.rows.astype(np.int64),
        "loss": by_row[at],
        "observed": worst.totals,
        "predicted": mean if exposure is None else mean * exposure,
        **({} if exposure is None else {"exposure": exposure}),
        **({} if data.roles.weight is None else {"weight": worst.prior_weight}),
    }
    names = list(plan.outline.columns[model])[:_MOST_DESCRIBED]
    own = Piece(worst, np.arange(len(at)), at, {})
    cells = [[f"{name} {label}" for label in _labels(plan, own, name)] for name in names]
    described = pl.Series([", ".join(c[i] for c in cells) for i in range(len(at))], dtype=pl.String)
    return float(by_row.sum()), pl.DataFrame({**columns, "predictors": described})


def _labels(plan: Plan, piece: Piece, name: str) -> list[str]:
    if isinstance(values := piece.column(name), Factor):
        return values.labels()
    return [value_label(value, name in plan.outline.dates) for value in values.tolist()]


def value_label(value: float, is_date: bool = False, digits: int = 4) -> str:
    """Return a column's value as short text.

    >>> value_label(0.123456), value_label(2024.0), value_label(123456.7), value_label(0, True)
    ('0.1235', '2024', '123457', '1970-01-01')
    """
    if np.isnan(value):
        return "(missing)"
    if is_date:
        return date_label(float(np.floor(value)))
    whole = 10 ** (digits - 1) <= abs(value) < 1e15
    return number_label(round(value) if whole else float(f"{value:.{digits}g}"))
