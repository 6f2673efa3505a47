"""Compiled products with factor columns, each held as a column number per row.

``values`` has a row for each of the first few factors: those that multiply a number.
"""

import numpy as np

from outfold.arrays import Integers, Matrix, Vector
from outfold.solvers.compiled import kernel


@kernel
def add_times(codes: Integers, values: Matrix, coefficients: Matrix, out: Matrix) -> None:
    """Add ``coefficients @ X.T`` to ``out``."""
    for fit in range(len(coefficients)):
        beta, eta = coefficients[fit], out[fit]
        for factor in range(len(codes)):
            column = codes[factor]
            if factor < len(values):
                for row in range(len(column)):
                    eta[row] += beta[column[row]] * values[factor, row]
            else:
                for row in range(len(column)):
                    eta[row] += beta[column[row]]


@kernel
def add_projection(codes: Integers, values: Matrix, scores: Matrix, out: Matrix) -> None:
    """Add ``scores @ X`` to ``out``."""
    for row in range(codes.shape[1]):
        for factor in range(len(codes)):
            value = values[factor, row] if factor < len(values) else 1.0
            column = codes[factor, row]
            for fit in range(len(scores)):
                out[fit, column] += value * scores[fit, row]


@kernel
def add_factor_products(
    codes: Integers,
    values: Matrix,
    weighted: Matrix,
    dense_at: Integers,
    weight: Vector,
    out: Matrix,
) -> None:
    """Add each factor's products with the ``weighted`` dense columns and the earlier factors.

    Its products with itself are halved, so ``out`` plus its transpose gains the cross-products.
    A long factor comes last, and its diagonal goes to the last column of ``out``.
    """
    last = np.uint64(out.shape[1] - 1)
    for first in range(len(codes)):
        for row in range(codes.shape[1]):
            value = values[first, row] if first < len(values) else 1.0
            column = codes[first, row]
            for j in range(len(weighted)):
                out[column, np.uint64(dense_at[j])] += value * weighted[j, row]
            weighted_value = value * weight[row]
            out[column, min(np.uint64(column), last)] += 0.5 * value * weighted_value
            for second in range(first):
                other = values[second, row] if second < len(values) else 1.0
                out[column, codes[second, row]] += weighted_value * other


@kernel
def add_quadratic_forms(
    codes: Integers, values: Matrix, dense: Matrix, dense_at: Integers, table: Matrix, out: Vector
) -> None:
    """Add to each row's ``x @ V @ x`` the products that involve a factor."""
    last = np.uint64(table.shape[1] - 1)
    for first in range(len(codes)):
        for row in range(codes.shape[1]):
            value = values[first, row] if first < len(values) else 1.0
            column = codes[first, row]
            crossed = 0.5 * value * table[column, min(np.uint64(column), last)]
            for j in range(len(dense)):
                crossed += table[column, np.uint64(dense_at[j])] * dense[j, row]
            for second in range(first):
                other = values[second, row] if second < len(values) else 1.0
                crossed += other * table[column, codes[second, row]]
            out[row] += 2 * value * crossed
