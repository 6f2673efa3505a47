"""One encoder for every partition: all levels, and bases placed on all rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from outfold.arrays import Matrix
from outfold.data.dataset import Dataset
from outfold.partitioned.passes import Rows
from outfold.partitioned.survey import MOST_COLUMNS, sample_draws, too_wide, witnesses
from outfold.terms.bases import Polynomial, Standardiser
from outfold.terms.encoder import Encoder
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Formula
from outfold.terms.nodes import Node

_ROWS_FOR_SHIFTS = 2_000


def agreed_encoder(formula: Formula, rows: Rows, total: int) -> tuple[Encoder, Dataset]:
    """Return the encoder, and a few of the ``total`` rows that show every one of its levels.

    Neither depends on the study's other models, so saved passes outlive changes to those.
    """
    features = rows.stand_in.features.select(formula.columns)
    sampled = np.flatnonzero(sample_draws(features.rows) < _ROWS_FOR_SHIFTS / total)
    at = np.unique(np.concatenate([[0], sampled, *witnesses(formula, features)]))
    few = replace(rows.stand_in, features=features).take(at)
    evaluator = Evaluator(few.features)
    for variable in formula.from_rows:
        evaluator.variable(variable)
    encoder, encoded = Encoder.learn(
        formula, few.features, _placed(evaluator.learned, rows, formula)
    )
    if encoded.design.width > MOST_COLUMNS:
        raise too_wide("The formula has")
    return encoder, few


def _placed(rough: Mapping[Node, Any], rows: Rows, formula: Formula) -> dict[Node, Any]:
    """Return the bases that all rows would give, from cross-products of those of a few."""
    if not rough:
        return {}
    sums = rows.saved_total(formula.columns, basis_sums, dict(rough))
    return {
        node: _place(basis, own) for (node, basis), own in zip(rough.items(), sums, strict=True)
    }


def basis_sums(data: Dataset, bases: Mapping[Node, Any]) -> tuple[Matrix, ...]:
    """Return, for each basis and a constant, the cross-products plain and times the variable."""
    sums = []
    for node, basis in bases.items():
        x = Evaluator(data.features).finite_numbers(node.children[0])
        columns, origin = np.vstack([np.ones(len(x)), basis(x)]), _origin(basis)
        sums.append(np.array([columns @ columns.T, (columns * (x - origin)) @ columns.T]))
    return tuple(sums)


def _origin(basis: Any) -> float:
    return float(basis.origin if isinstance(basis, Polynomial) else basis.mean)


def _place(rough: Any, sums: Matrix) -> Any:
    (plain, moved), count = sums, float(sums[0, 0, 0])
    if not plain[1, 1]:  # The variable is constant.
        return rough
    # On orthonormal polynomials, multiplying by x is tridiagonal: that is their recurrence.
    whiten = np.linalg.inv(np.linalg.cholesky(plain))
    recurrence = whiten @ moved @ whiten.T
    steps = tuple(
        zip(np.diagonal(recurrence).tolist(), np.diagonal(recurrence, 1).tolist(), strict=False)
    )
    if isinstance(rough, Polynomial):
        return Polynomial(rough.origin, steps, count**-0.5)
    return Standardiser(rough.mean + steps[0][0], steps[0][1] * (count / (count - 1)) ** 0.5)
