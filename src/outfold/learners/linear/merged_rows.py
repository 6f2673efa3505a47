"""Rows at the same levels in the same cell, as one row with their total weight and mean response.

Where the likelihood is linear in the response, that changes no score and no Hessian. A model of a
few factors then takes its passes over thousands of combinations, however many rows there are.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from outfold.base.arrays import Integers, Matrix, totals_by
from outfold.data.columns import rank_values
from outfold.solvers.newton import Lane
from outfold.solvers.passes.glm_rows import GlmRows
from outfold.terms.grid import combined

_FEWEST_ROWS = 100_000  # At about so many, merging first saves as much time as it takes.
_MOST_KEYS_PER_ROW = 4  # Up to this, the combinations are found by counting, with no sort.
_FEWEST_PER_MERGED = 5  # Rows. Merging takes about as long as one pass, out of eight or more.


class MergedRows(GlmRows):
    """The passes over merged rows. ``merged_into`` has the one that each of ``rows`` becomes."""

    def __init__(self, rows: GlmRows, merged_into: Integers, count: int, cell_count: int) -> None:
        problem, example = rows.problem, np.empty(count, np.intp)
        example[merged_into] = np.arange(len(merged_into))
        weight = totals_by(merged_into, problem.weight, count)
        total = totals_by(merged_into, problem.weight * problem.y, count)
        mean = total / np.where(weight > 0, weight, 1)
        merged = replace(problem.take(example), y=mean, weight=weight)
        super().__init__(merged, rows.labels[example], cell_count)
        self._unmerged, self.is_long_job = rows, rows.is_long_job

    @cached_property
    def cell_totals(self) -> Matrix:
        return self._unmerged.cell_totals

    def score_sums(self, lanes: Sequence[Lane], ceilings: Sequence[float]) -> Matrix:
        return self._unmerged.score_sums(lanes, ceilings)


def merged_if_quicker(rows: GlmRows, cell_count: int) -> GlmRows:
    """Return the rows merged, if that is exact and leaves far fewer; or else as they are."""
    problem, design = rows.problem, rows.problem.full_design
    has_numbers = design.dense or any(run.values is not None for run in design.coded)
    if has_numbers or problem.offset is not None or not problem.objective.is_linear_in_response:
        return rows
    widths = [cell_count, *(run.width for run in design.coded)]
    if design.size < _FEWEST_ROWS or prod(widths) > _MOST_KEYS_PER_ROW * design.size:
        return rows
    keys, merged_into = rank_values(
        combined([rows.labels, *(run.codes for run in design.coded)], widths)
    )
    if _FEWEST_PER_MERGED * len(keys) > design.size:
        return rows
    return MergedRows(rows, merged_into, len(keys), cell_count)
