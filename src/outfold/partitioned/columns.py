"""One encoder for every partition: all levels, and bases placed on all rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from outfold.arrays import Matrix
from outfold.data.dataset import Dataset, Features
from outfold.partitioned.survey import MOST_COLUMNS, too_wide
from outfold.rows import Rows
from outfold.terms.bases import Polynomial, Powers, Standardiser
from outfold.terms.encoder import Encoder
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Formula
from outfold.terms.nodes import Node


def agreed_encoder(formula: Formula, few: Features, rows: Rows) -> Encoder:
    """Return the encoder, given a few rows that show every one of its levels."""
    evaluator = Evaluator(few)
    for variable in formula.from_rows:
        evaluator.variable(variable)
    rough = {
        node: basis for node, basis in evaluator.learned.items() if not isinstance(basis, Powers)
    }
    encoder = Encoder.learn(formula, few, _placed(rough, rows, formula))[0]
    if np.count_nonzero(~encoder.random_columns) > MOST_COLUMNS:
        raise too_wide("The formula has")
    return encoder


def _placed(rough: Mapping[Node, Any], rows: Rows, formula: Formula) -> dict[Node, Any]:
    """Return the bases that all rows would give, from cross-products of those of a few."""
    if not rough:
        return {}
    sums = rows.reduce(formula.columns, basis_sums, dict(rough))
    return {
        node: _place(basis, of_basis)
        for (node, basis), of_basis in zip(rough.items(), sums, strict=True)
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
