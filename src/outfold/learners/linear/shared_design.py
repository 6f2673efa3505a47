"""One set of columns for the passes over the rows, and each fit's own columns as a map onto it.

A term that is the same in every fold is shared as it is. One that differs, such as a spline or
bands, shares its ``Sites``: a fold's columns are then a small matrix of their values there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from outfold.base.arrays import Integers, Matrix, RowIndex, Vector, totals_by
from outfold.base.errors import FitError
from outfold.base.threads import map_threads
from outfold.data.dataset import Dataset, Features
from outfold.engine.learner import Splits
from outfold.engine.rows import Rows
from outfold.folds.folds import Batch
from outfold.learners.linear.fit import linear_problem, modelled_response
from outfold.solvers.matrices.design import Coded, Design
from outfold.solvers.matrices.layout import ColumnMap, DesignLayout
from outfold.solvers.objective import Objective
from outfold.solvers.problem import Problem
from outfold.terms.encoder import Encoded, Encoder, LearnedColumns
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Crossing, Formula, term_label
from outfold.terms.grid import MOST_SHARED_COLUMNS, InputGrid, Sites, inputs_behind, is_fixed
from outfold.terms.nodes import Node, columns_in
from outfold.terms.term import Term, crossed

_MOST_TALLIED = 1_000_000  # Fits times points, in one pass: 8 MB.
_MOST_PLAIN_ROWS = 100_000  # A smooth's plain columns then take 7 MB.
_ROWS_PER_SITE = 20  # With fewer, a site's row of the table costs more than its rows do.


class TooWideError(FitError):
    """The folds' columns have no small set in common."""


@dataclass(frozen=True, eq=False)
class SharedDesign:
    """The ``fixed`` terms, then the sites of the ``moving`` ones, laid out for quick passes."""

    fixed: Encoder
    moving: tuple[Sites, ...]
    offsets: tuple[Sites, ...]
    layout: DesignLayout

    @property
    def columns(self) -> tuple[str, ...]:
        """The data's columns that it reads."""
        inputs = (node for sites in (*self.moving, *self.offsets) for node in sites.grid.inputs)
        return tuple(
            dict.fromkeys(
                (
                    *self.fixed.formula.columns,
                    *(name for node in inputs for name in columns_in(node)),
                )
            )
        )

    def encode(self, features: Features) -> Encoded:
        """Return the columns of some rows, before they are laid out."""
        encoded = self.fixed.encode(features)
        runs = _runs(self.moving, features, encoded.design.width)
        if not runs:
            return encoded
        design = replace(
            encoded.design, width=runs[-1].span.stop, coded=(*encoded.design.coded, *runs)
        )
        return Encoded(design, encoded.offset)

    def problem(self, data: Dataset, objective: Objective, encoded: Encoded) -> Problem:
        """Return the arrays that the passes read, given ``encode`` of the rows."""
        design, y = self.layout.apply(encoded.design), modelled_response(self.fixed.formula, data)
        offsets = tuple(_runs(self.offsets, data.features, design.width))
        return Problem(
            design, y, data.weight, encoded.offset, objective, offsets, time=data.target.times
        )


def _runs(terms: Sequence[Sites], features: Features, start: int) -> list[Coded]:
    starts = accumulate((sites.width for sites in terms), initial=start)
    return [
        run
        for sites, first in zip(terms, starts, strict=False)
        for run in sites.runs(features, first)
    ]


@dataclass(frozen=True, eq=False)
class FitDesign:
    """One fit's columns. ``few`` is its problem on a few rows, which shows their layout.

    The rows at the shared column ``levels[0, i]`` lie at the fit's level ``levels[1, i]``.
    """

    encoder: Encoder
    columns: ColumnMap
    few: Problem
    levels: Integers

    def level_totals(self, shared: Vector, total: float) -> Vector:
        """Return a total at each level, given those of the shared runs; elsewhere, ``total``."""
        totals = np.full(self.few.design.width, total)
        at_levels = totals_by(self.levels[1], shared[self.levels[0]], len(totals))
        for run in self.few.design.coded:
            totals[run.span] = at_levels[run.span]
        return totals


def share_design(
    formula: Formula, objective: Objective, splits: Splits, *, net: bool, eliminate: bool
) -> tuple[SharedDesign, list[FitDesign]]:
    """Return the shared columns and each fit's own. A ``net`` penalty sees how columns are mixed.

    With ``eliminate``, a long factor is set apart.
    """
    rows, learned = splits.rows, splits.learned or [LearnedColumns()] * len(splits)
    changing, catalogue = set(formula.changing_variables(penalised=net)), rows.catalogue
    known_names = {call.label for call in learned[0].calls}

    def moves(variables: Sequence[Node]) -> bool:
        names = (name for variable in variables for name in columns_in(variable))
        return not changing.isdisjoint(variables) or any(
            name in catalogue.incomplete or name in known_names for name in names
        )

    moving: dict[Crossing, tuple[Sites, list[dict[Node, Any]]]] = {}
    may_move = bool(changing or catalogue.incomplete or known_names)
    for variables in (
        (*formula.terms, *((offset,) for offset in formula.offsets)) if may_move else ()
    ):
        if (
            moves(variables)
            and (
                sites := _learn_sites(
                    variables, splits, learned, is_offset=variables not in formula.terms
                )
            )
            is not None
        ):
            moving[variables] = sites
    terms = [variables for variables in formula.terms if variables in moving]
    offsets = [offset for offset in formula.offsets if (offset,) in moving]
    fixed = rows.encoder(
        formula
        if not moving
        else replace(
            formula,
            terms=tuple(term for term in formula.terms if term not in moving),
            offsets=tuple(offset for offset in formula.offsets if (offset,) not in moving),
        )
    )
    shared = SharedDesign(
        fixed,
        tuple(moving[term][0] for term in terms),
        tuple(moving[offset,][0] for offset in offsets),
        DesignLayout(),
    )
    few = rows.few(
        dict.fromkeys(
            (*shared.columns, *(name for call in learned[0].calls for name in columns_in(call)))
        )
    )
    plain = shared.encode(few.features).design
    may_be_long = [
        span.start
        for term, span in zip(fixed.terms, fixed.spans, strict=True)
        if term.width == term.slots
    ]
    shared = replace(
        shared, layout=DesignLayout.of(plain, rows.size, may_be_long if eliminate else ())
    )
    if not moving:
        every = np.tile(np.arange(plain.width), (2, 1))
        columns = shared.layout.column_map(plain)
        return shared, [
            FitDesign(fixed, columns, linear_problem(fixed, objective, few), every)
        ] * len(splits)
    if sum(sites.width for sites in shared.moving) > 2 * MOST_SHARED_COLUMNS and len(splits) > 1:
        raise TooWideError("its terms differ by fold at too many values to share the passes")
    designs = [
        _fit_design(
            formula,
            objective,
            shared,
            plain,
            {term: (sites, states[position]) for term, (sites, states) in moving.items()},
            learned[position],
            few,
        )
        for position in range(len(splits))
    ]
    return shared, designs


def _learn_sites(
    variables: Crossing, splits: Splits, learned: Sequence[LearnedColumns], *, is_offset: bool
) -> tuple[Sites, list[dict[Node, Any]]] | None:
    """Return a term's sites, and what each fit learns for it; None if one fit is best without."""
    sources = [learned[0].source(variable) for variable in crossed(variables)]
    catalogue = splits.rows.catalogue
    grid = InputGrid.of(inputs_behind(sources, catalogue.incomplete), catalogue)
    is_alone = len(splits) == 1 and splits.is_whole(0) and not splits.learned
    if is_alone and splits.batch.train.all() and _is_best_plain(grid, splits.rows):
        return None
    if all(
        source in learned[0].calls or is_fixed(source, catalogue.incomplete) for source in sources
    ):
        states = [of_fit.learned for of_fit in learned]
    else:
        states = _learn_bases(grid, sources, splits, learned)
    sites = Sites.of(grid, sources, states)
    if sites.axes and not grid.is_small:  # Rows find their pieces without the grid.
        grid.release(catalogue)
    if sites.width <= MOST_SHARED_COLUMNS or is_offset:
        return sites, states
    if is_alone:
        return None
    raise TooWideError(f"the columns of {term_label(variables)} differ by fold at too many values")


def _learn_bases(
    grid: InputGrid, sources: Sequence[Node], splits: Splits, learned: Sequence[LearnedColumns]
) -> list[dict[Node, Any]]:
    """Return what each fit learns for some variables from its own training rows."""
    fits, step = range(len(splits)), max(_MOST_TALLIED // len(grid), 1)
    states = list[dict[Node, Any]]()
    for group in (fits[start : start + step] for start in fits[::step]):
        counts = tally(splits.take(group), grid, "rows")
        states += map_threads(
            lambda fit: grid.learn(sources, *fit),
            [*zip(counts, (learned[fit].learned for fit in group), strict=True)],
            len(group) * len(grid) ** len(grid.inputs),  # A surface has a product of two bases.
        )
    return states


def _is_best_plain(grid: InputGrid, rows: Rows) -> bool:
    """Return whether one fit's plain columns are quicker than sites, and small enough to keep."""
    return rows.can_refit and rows.size <= min(_MOST_PLAIN_ROWS, _ROWS_PER_SITE * len(grid))


def tally(splits: Splits, grid: InputGrid, what: str, objective: Objective | None = None) -> Matrix:
    """Return each fit's training total at each point: of ``rows``, of ``weight``, or of the rows
    that are not at the ``low`` or the ``high`` edge of the objective's range."""
    columns = [name for node in grid.inputs for name in columns_in(node)]
    return np.asarray(splits.rows.reduce(columns, _tally, splits.batch, grid, what, objective))


def _tally(
    data: Dataset, batch: Batch, grid: InputGrid, what: str, objective: Objective | None
) -> Matrix:
    rows = slice(None) if objective is None else resisting_rows(objective, data.response, what)
    return batch.cells(data).level_totals(
        grid.codes(data.features), len(grid), data.weight if what == "weight" else None, rows
    )


def resisting_rows(objective: Objective, y: Vector, edge: str) -> RowIndex:
    """Return the rows that an infinitely ``low``, or ``high``, predictor does not fit best."""
    resisting = objective.edge(y) != (-1 if edge == "low" else 1)
    return slice(None) if resisting.all() else np.flatnonzero(resisting)


def _at_sites(
    sites: Sites, state: Mapping[Node, Any], learned: LearnedColumns, variables: Crossing
) -> Evaluator:
    """Return an evaluator on the sites, which knows the columns that the fit has learned."""
    evaluator = sites.evaluator(state)
    sources = {variable: learned.source(variable) for variable in variables}
    columns = {
        variable.label: evaluator.column(source)
        for variable, source in sources.items()
        if source != variable
    }
    bases = {node: value for node, value in state.items() if node not in learned.calls}
    return replace(evaluator, features=evaluator.features.with_columns(columns), learned=bases)


def _fit_design(
    formula: Formula,
    objective: Objective,
    shared: SharedDesign,
    plain: Design,
    moving: Mapping[Crossing, tuple[Sites, Mapping[Node, Any]]],
    learned: LearnedColumns,
    few: Dataset,
) -> FitDesign:
    """Return one fit's columns, given the shared ones before they are laid out, as ``plain``."""
    fixed = {
        term.variables: (term, span)
        for term, span in zip(shared.fixed.terms, shared.fixed.spans, strict=True)
    }
    at_sites = {
        variables: Term.learn(variables, _at_sites(*moving[variables], learned, variables))
        for variables in formula.terms
        if variables in moving
    }
    offsets, for_offsets = [], dict(shared.fixed.for_offsets)
    for offset in (offset for offset in formula.offsets if (offset,) in moving):
        evaluator, sites = _at_sites(*moving[offset,], learned, (offset,)), moving[offset,][0]
        offsets.append(np.zeros(sites.width))
        offsets[-1][sites.columns] = evaluator.finite_numbers(offset)
        for_offsets |= evaluator.learned
    encoder = Encoder(
        formula,
        tuple((at_sites.get(variables) or fixed[variables])[0] for variables in formula.terms),
        for_offsets,
    )
    problem = linear_problem(encoder, objective, learned(few))

    long_run = None if shared.layout.long is None else plain.coded[shared.layout.long]
    width = problem.design.width
    matrix, long = np.zeros((plain.width, width - (long_run.width if long_run else 0))), None
    matrix[: formula.intercept, : formula.intercept] = 1
    levels, start = [np.zeros((2, 0), dtype=np.intp)], len(shared.fixed.term_of)
    for term, span in zip(encoder.terms, encoder.spans, strict=True):
        first = span.start - (long.stop - long.start if long else 0)
        if term.variables in fixed:
            shared_span = fixed[term.variables][1]
            levels.append(
                np.array(
                    [
                        np.arange(shared_span.start, shared_span.stop),
                        np.arange(span.start, span.stop),
                    ]
                )
            )
            if long_run and shared_span.start == long_run.start:
                long = span
            else:
                matrix[levels[-1][0], first + np.arange(term.width)] = 1
            continue
        sites, (slots, products) = moving[term.variables][0], at_sites[term.variables][1]
        rows, start = start + sites.columns, start + sites.width
        for product, values in enumerate(products):
            shift = term.shifts[product] * formula.intercept if term.shifts else 0.0
            columns = product * term.slots + (0 if slots is None else slots.astype(np.intp))
            matrix[rows, first + columns] = 1 if values is None else values - shift
            if slots is not None:
                levels.append(np.array([rows, span.start + columns])[:, : len(sites)])
    offset_values = np.concatenate(offsets) if offsets else None
    columns_map = ColumnMap(
        problem.design, shared.layout.rearranged(plain, matrix), long, offset_values
    )
    return FitDesign(encoder, columns_map, problem, np.hstack(levels))
