"""Which splits place a formula's knots and medians exactly where all rows do.

Quantiles of a column with many ties, such as an age, seldom move when a fold is left out. Those
splits have the very columns of the fit to all rows, and can share its design.
"""

from collections.abc import Iterator

import numpy as np

from outfold.arrays import Mask, Vector
from outfold.data.dataset import Features
from outfold.folds.folds import Folds
from outfold.terms.evaluate import Evaluator, spline_knots
from outfold.terms.formula import Formula

_MARGIN = 1e-6  # In rows. It keeps rounding from moving a quantile off its run of ties.


def steady_splits(formula: Formula, features: Features, folds: Folds) -> tuple[Mask, str | None]:
    """Return the splits that learn what all rows do, and what first moves in another."""
    steady, reason = np.ones(folds.count + 1, dtype=bool), None
    for fault, x, shares in _quantiles_learned(formula, features):
        steady[:-1] &= _keeps_quantiles(folds, x, shares)
        reason = reason or (None if steady.all() else fault)
        if not steady[:-1].any():
            break
    return steady, reason


def _quantiles_learned(formula: Formula, rows: Features) -> Iterator[tuple[str, Vector, Vector]]:
    for name in formula.columns:
        if name in rows.incomplete:
            fault = f"the median that fills {name!r} depends on the training rows"
            yield fault, np.asarray(rows.columns[name]), np.array([0.5])
    for call in formula.splines:
        knots = spline_knots(call)[0]
        shares = np.linspace(0, 1, 2 + (knots if isinstance(knots, int) else 0))
        x = Evaluator(rows).finite_numbers(call.parts[0])
        yield f"the columns of {call} depend on the training rows", x, shares


def _keeps_quantiles(folds: Folds, x: Vector, shares: Vector) -> Mask:
    """Return the splits whose training rows have each quantile inside the same run of ties."""
    known = x[~np.isnan(x)]
    if not len(known):
        return np.zeros(folds.count, dtype=bool)
    values, value_of = np.unique(np.quantile(known, shares), return_inverse=True)
    # Odd bins hold the rows at a quantile, even bins those between, and the last the missing.
    bins = np.zeros(len(x), dtype=np.uint16)
    for value in values:
        bins += x >= value
        bins += x > value
    bins[np.isnan(x)] = 2 * len(values) + 1
    counts = folds.train_counts(bins, 2 * len(values) + 2)[:, :-1].cumsum(axis=1)
    kept = np.ones(folds.count, dtype=bool)
    for share, at in zip(shares, 2 * value_of, strict=True):
        first, last, position = counts[:, at], counts[:, at + 1] - 1, share * (counts[:, -1] - 1)
        margin = _MARGIN * (0 < share < 1)
        kept &= (first + margin <= position) & (position <= last - margin)
    return kept
