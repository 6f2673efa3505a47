"""One pass that totals every model's losses, and finds the rows that were unusual to predict."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from outfold.arrays import Vector, totals_by
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset
from outfold.engine.learner import Remark
from outfold.errors import SplitError
from outfold.folds.folds import Folds
from outfold.models.linear import LinearFit
from outfold.partitioned.fold_rules import FoldRule
from outfold.partitioned.loader import DAY
from outfold.partitioned.predicting import HeldOutRows, Predictor, SplitFits
from outfold.partitioned.survey import ROW, first_of_each
from outfold.solvers.likelihood import Likelihood, likelihood_from, likelihood_sums
from outfold.stats.loss import Loss
from outfold.stats.scores import HeldOut
from outfold.stats.sums import MOST_BLOCKS
from outfold.stats.units import design_of

MOST_REMARKED = 100_000


@dataclass(frozen=True, eq=False)
class Totals:
    """Sums of one value, such as a model's weighted loss, or the weight itself.

    ``held`` and ``blocks`` are over entries, by split and by block of time. ``train`` and
    ``overall`` are over each fit's training rows and over all rows, ending with the fit to all.
    ``outcome`` is the entries' weighted response or prediction; ``negative`` and ``infinite``
    count the entries whose response or loss is so.
    """

    held: Vector
    blocks: Vector
    train: Vector
    overall: Vector
    outcome: float
    negative: int
    infinite: int = 0
    likelihood: Vector | int = 0

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(**{name: own + getattr(other, name) for name, own in vars(self).items()})


@dataclass(frozen=True, eq=False)
class Remarks:
    """Each model's remarks, and the predictors of the rows they name, up to a limit."""

    by_place: Mapping[int, list[Remark]]
    rows: pl.DataFrame
    complete: bool = True

    def __add__(self, other: "Remarks") -> "Remarks":
        if not other.rows.height:
            return self
        if self.rows.height > MOST_REMARKED:
            return replace(self, complete=False)
        both = {place: own + other.by_place[place] for place, own in self.by_place.items()}
        return Remarks(both, pl.concat([self.rows, other.rows]), self.complete and other.complete)


def block_starts(data: Dataset, folds: Folds) -> Vector:
    """Return the first time of each block, where the origins cannot serve as blocks of time.

    The rows must show every distinct time.
    """
    rescored = len(np.unique(folds.entry_rows)) < len(folds.entry_rows)
    if data.time is None or design_of(folds, data) != "ordered":
        return np.empty(0)
    if folds.count > 1 and not rescored:
        return np.empty(0)
    if DAY in data.markers and len(np.unique(data.time)) > len(first_of_each(data.markers[DAY])):
        raise SplitError(
            f"On partitioned data, {folds.scheme} needs {data.roles.time!r} to hold whole days, or "
            "else several origins that score each row once. Cut it to dates, or change the step."
        )
    times = np.unique(data.time[folds.entry_rows])
    block = np.arange(len(times)) * min(len(times), MOST_BLOCKS) // len(times)
    return np.asarray(times[np.unique(block, return_index=True)[1]])


def total_losses(
    data: Dataset, rule: FoldRule, models: Mapping[int, SplitFits], loss: Loss, starts: Vector
) -> tuple[Vector, Totals, dict[int, Totals], Remarks]:
    """Return a partition's entries by split, its weights, each model's losses, and remarks."""
    folds = rule.folds(data)
    held_out, entries = HeldOut(data, folds, loss), HeldOutRows(data, folds)
    everywhere, block = Predictor(data.features), np.zeros(0, dtype=np.intp)
    if len(starts) and data.time is not None:
        block = np.searchsorted(starts, held_out.by_entry(data.time), side="right") - 1

    def on_entries(weighted: Vector) -> tuple[Vector, Vector]:
        blocks = totals_by(block, weighted[: len(block)], len(starts))
        return totals_by(folds.entry_splits, weighted, folds.count), blocks

    def on_rows(split: int, weighted: Vector) -> tuple[float, float]:
        train = weighted if split == folds.count else weighted[folds.train(split)]
        return train.sum(), weighted.sum()

    def of_model(fits: SplitFits) -> Totals:
        predicted, by_fit = entries.predicted(fits), np.full((len(fits), 2), np.nan)
        losses, likelihood = held_out.losses(predicted), None
        for split, fit in enumerate(fits):
            if not isinstance(fit, str):
                values = everywhere.values(fit)
                by_fit[split] = on_rows(split, data.weight * loss.per_row(data.response, values))
                likelihood = _likelihood_sums(fit, data, values) if split == folds.count else None
        return Totals(
            *on_entries(held_out.weight * losses),
            train=by_fit[:, 0],
            overall=by_fit[:, 1],
            outcome=float(held_out.weight @ predicted),
            negative=int(np.count_nonzero(losses < 0)),
            infinite=int(np.count_nonzero(~np.isfinite(losses))),
            likelihood=0 if likelihood is None else likelihood,
        )

    by_split = np.array([on_rows(split, data.weight) for split in range(folds.count + 1)])
    weights = Totals(
        *on_entries(held_out.weight),
        train=by_split[:, 0],
        overall=by_split[:, 1],
        outcome=float(held_out.weight @ held_out.observed),
        negative=int(np.count_nonzero(held_out.observed < 0)),
    )
    totals, remarks = {}, {}
    with np.errstate(all="ignore"):
        for place, fits in models.items():
            totals[place], remarks[place] = of_model(fits), entries.remarks(fits)
    counts = np.bincount(folds.entry_splits, minlength=folds.count).astype(np.float64)
    return counts, weights, totals, Remarks(remarks, _named_rows(data, remarks))


def _named_rows(data: Dataset, remarks: Mapping[int, list[Remark]]) -> pl.DataFrame:
    named = [remark.rows for own in remarks.values() for remark in own]
    rows = np.unique(np.concatenate([data.features.rows[:0], *named]))
    features = data.features.take(np.searchsorted(data.features.rows, rows))
    columns = {
        name: pl.Series(own.labels(), dtype=pl.String) if isinstance(own, Factor) else own
        for name, own in features.columns.items()
    }
    return pl.DataFrame({ROW: rows, **columns})


def _likelihood_sums(fit: object, data: Dataset, fitted: Vector) -> Vector | None:
    """Return the sums of a maximised likelihood, and last the Jacobian of a logged response."""
    if not isinstance(fit, LinearFit) or not fit.maximised:
        return None
    y, jacobian = data.response, 0.0
    if fit.smearing is not None:
        y, fitted = np.log(y), np.log(fitted / fit.smearing)
        jacobian = float(y.sum())
    sums = likelihood_sums(fit.objective.family, y, fitted, data.weight, data.features.exposure)
    return np.append(sums, jacobian)


def finish_likelihood(fit: object, sums: Vector | int) -> Likelihood | None:
    """Return the likelihood of the fit to all rows, if it maximised one."""
    if isinstance(sums, int) or not isinstance(fit, LinearFit):
        return None
    found = likelihood_from(fit.objective.family, sums[:-1], fit.solution.rank or 0)
    if found.log_likelihood is None:
        return found
    return replace(found, log_likelihood=found.log_likelihood - float(sums[-1]))
