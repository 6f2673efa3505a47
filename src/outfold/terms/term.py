"""One term of a formula, with what it learned from the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from outfold.base.arrays import Integers, Vector, row_blocks
from outfold.base.errors import DataError, ModelError
from outfold.base.serialization import Stored
from outfold.data.columns import Factor
from outfold.data.prepare import LARGEST_VALUE
from outfold.solvers.least_squares import typical_value
from outfold.solvers.penalty import Penalty
from outfold.terms.bases import Basis, Value
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Crossing, is_condition, term_label
from outfold.terms.functions import by_variable, is_random, is_smooth
from outfold.terms.grid import combined
from outfold.terms.nodes import Node

_MOST_COMBINATIONS = 20_000_000  # A table is kept with an entry for each, seen or not.
MOST_PRODUCTS = 2_000  # Each numeric column of a term is held in full.
_MOST_CELLS = 2e9  # Those columns times the rows: 16 GB of doubles.
_MOST_CURVES = 100  # REML's memory grows with their cube: about 650 MB a fold at this many.


@dataclass(frozen=True, eq=False)
class Levels(Stored):
    """The combinations of levels seen in training, each with a slot. The last slot is for others.

    Combinations with a first level come last, so that dropping aliased columns gives R's coding.
    """

    levels: tuple[tuple[str, ...], ...]
    seen: Integers
    slot_of: Integers

    @classmethod
    def learn(cls, factors: Sequence[Factor], label: str) -> "Levels":
        """Return the combinations that the factors hold, for the term of that ``label``."""
        shape = [len(factor.levels) for factor in factors]
        if prod(shape) > _MOST_COMBINATIONS:
            raise ModelError(
                f"{label} has {prod(shape):,} combinations of levels, and the limit is "
                f"{_MOST_COMBINATIONS:,}. Cross fewer factors, or band them first."
            )
        present = np.zeros(prod(shape), dtype=bool)
        keys = combined([factor.codes for factor in factors], shape)
        for block in row_blocks(len(keys)):
            present[keys[block]] = True
            if present.all():
                break
        seen = np.flatnonzero(present)
        firsts = sum(codes == codes.min() for codes in np.unravel_index(seen, shape))
        seen = seen[np.argsort(firsts, kind="stable")]
        slot_of = np.full(len(present) + 1, len(seen), dtype=np.min_scalar_type(len(seen)))
        slot_of[seen] = np.arange(len(seen))
        return cls(tuple(factor.levels for factor in factors), seen, slot_of)

    def slots(self, factors: Sequence[Factor]) -> Integers:
        """Return each row's slot. A combination that training did not hold gets the last."""
        codes, new = [], np.zeros(1, dtype=bool)
        for factor, levels in zip(factors, self.levels, strict=True):
            if factor.levels == levels:
                codes.append(factor.codes)
                continue
            position = {level: code for code, level in enumerate(levels)}
            codes.append(
                np.array([position.get(level, -1) for level in factor.levels])[factor.codes]
            )
            new = new | (codes[-1] < 0)
        keys = combined(codes, [len(levels) for levels in self.levels])
        return self.slot_of.take(np.where(new, -1, keys) if new.any() else keys)

    def labels(self) -> list[tuple[str, ...]]:
        """Return the levels of each slot but the last."""
        codes = np.unravel_index(self.seen, [len(levels) for levels in self.levels])
        named = (
            [levels[code] for code in column]
            for levels, column in zip(self.levels, codes, strict=True)
        )
        return list(zip(*named, strict=True))


class TermColumns(NamedTuple):
    """One term on some rows: its slots if it has a factor, times each of its numeric products."""

    slots: Integers | None
    products: list[Vector | None]


def crossed(variables: Crossing) -> Crossing:
    """Return a term's variables, and then the ``by`` of any smooth among them."""
    return *variables, *filter(None, map(by_variable, variables))


@dataclass(frozen=True, eq=False)
class Term(Stored):
    """A term's columns for any rows, and any penalties on them.

    ``widths`` has, for each of ``crossed(variables)``, None for a factor, 0 for one column, or the
    number of columns of a basis. The columns are each product of the numeric ones, within each of
    which come the slots of the ``levels``. Without levels, they are taken less their ``shifts``.
    """

    variables: Crossing
    learned: dict[Node, Any]
    levels: Levels | None
    widths: tuple[int | None, ...]
    shifts: tuple[float, ...]

    @classmethod
    def learn(cls, variables: Crossing, evaluator: Evaluator) -> tuple["Term", TermColumns]:
        """Return the term as the evaluator's rows settle it, and its columns on those rows."""
        values, label = _values(variables, evaluator), term_label(variables)
        factors = [value for value in values if isinstance(value, Factor)]
        widths = tuple(None if isinstance(v, Factor) else len(v) * (v.ndim - 1) for v in values)
        count = prod(width or 1 for width in widths)
        if count > min(MOST_PRODUCTS, _MOST_CELLS / len(evaluator.features)):
            raise ModelError(
                f"{label} has {count:,} numeric columns, and the limit for a term is "
                f"{MOST_PRODUCTS:,}, or 16 GB. Use fewer degrees of freedom."
            )
        levels = Levels.learn(factors, label) if factors else None
        if levels and len(levels.seen) > _MOST_CURVES and any(map(is_smooth, variables)):
            raise ModelError(
                f"{label} has a curve for each of {len(levels.seen):,} levels, and the limit is "
                f"{_MOST_CURVES}. Merge levels, or give them one curve and their own shrunken "
                "lines, as in s(x) + random(f) + random(f):x."
            )
        columns = TermColumns(
            levels.slots(factors) if levels else None, _products(variables, values)
        )
        shifts = (
            () if levels else tuple(typical_value(p) for p in columns.products if p is not None)
        )
        return cls(variables, evaluator.learned, levels, widths, shifts), columns

    @property
    def label(self) -> str:
        """The text by which results name the term."""
        return term_label(self.variables)

    @property
    def slots(self) -> int:
        """The number of columns for each numeric product. The last level is for unseen ones."""
        return len(self.levels.seen) + 1 if self.levels else 1

    @cached_property
    def width(self) -> int:
        """The number of columns."""
        return self.slots * prod(width or 1 for width in self.widths)

    def columns(self, evaluator: Evaluator) -> TermColumns:
        """Return the columns on the evaluator's rows."""
        values = _values(self.variables, replace(evaluator, learned=dict(self.learned)))
        for variable, value, width in zip(
            crossed(self.variables), values, self.widths, strict=True
        ):
            if isinstance(value, Factor) != (width is None):
                raise DataError(
                    f"{variable.label!r} held {'text' if width is None else 'numbers'} when the "
                    "model was fitted, and does not now. Correct the column."
                )
        factors = [value for value in values if isinstance(value, Factor)]
        return TermColumns(
            self.levels.slots(factors) if self.levels else None, _products(self.variables, values)
        )

    def penalties(self) -> list[Penalty]:
        """Return the penalties on the term's own columns. Each copy of a curve has its own."""
        positions = [
            index
            for index, variable in enumerate(self.variables)
            if is_smooth(variable) or is_random(variable)
        ]
        if not positions:
            return []
        basis: Basis = self.learned[self.variables[positions[0]]]
        numeric = [index for index, width in enumerate(self.widths) if width is not None]
        grid = np.arange(self.width).reshape(
            *(self.widths[index] or 1 for index in numeric), self.slots
        )
        if positions[0] in numeric:
            grid = np.moveaxis(
                grid[..., :-1] if self.levels else grid, numeric.index(positions[0]), -1
            )
        return [
            replace(penalty, columns=copy[penalty.columns])
            for copy in grid.reshape(-1, grid.shape[-1])
            for penalty in basis.penalties(len(copy))
        ]

    @property
    def is_random(self) -> bool:
        """Whether its levels are shrunk to zero, which is then the effect of an unseen one."""
        return any(map(is_random, self.variables))

    def names(self) -> list[tuple[str, str | None]]:
        """Return each column's name and level; the slot for unseen levels has no name."""
        names: list[tuple[str, str | None]] = []
        labels = [variable.label for variable in crossed(self.variables)]
        for numbers in product(*(range(1, (width or 1) + 1) for width in self.widths)):
            for cell in self.levels.labels() if self.levels else [()]:
                levels = iter(cell)
                tags = []
                for width, number in zip(self.widths, numbers, strict=True):
                    if width is None:
                        tags.append(f"[{next(levels)}]")
                    else:
                        tags.append(f"[{number}]" if width else "")
                name = ":".join(label + tag for label, tag in zip(labels, tags, strict=True))
                names.append((name, ":".join(cell) if cell else None))
            if self.levels:
                names.append(("", None))
        return names


def _products(term: Crossing, values: Sequence[Value]) -> list[Vector | None]:
    """Return each product of one column from every numeric variable; just None if there is none."""
    numeric = [[v] if v.ndim == 1 else list(v) for v in values if not isinstance(v, Factor)]
    if len(numeric) < 2:
        return [*numeric[0]] if numeric else [None]
    with np.errstate(over="ignore", invalid="ignore"):
        products = [reduce(np.multiply, parts) for parts in product(*numeric)]
    if not all(np.abs(column).max(initial=0) <= LARGEST_VALUE for column in products):
        raise DataError(f"{term_label(term)} exceeds {LARGEST_VALUE:g}. Rescale its columns.")
    return [*products]


def _values(variables: Crossing, evaluator: Evaluator) -> list[Value]:
    """Return the value of each of ``crossed(variables)``."""
    variables = crossed(variables)
    values = [evaluator.variable(variable) for variable in variables]
    for index, variable in enumerate(variables):
        if len(variables) > 1 and is_condition(variable):  # As in R, it interacts as a factor.
            values[index] = Factor(np.asarray(values[index]).astype(np.int32), ("false", "true"))
    return values
