"""Checks on what a file holds, made before any code relies on its types and sizes."""

from collections.abc import Mapping
from math import prod
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from outfold.data.columns import Factor
from outfold.effects.additive import Additive
from outfold.effects.evidence import Evidence, profiles_of, tables_of
from outfold.effects.grids import Axis, Cells, cell_count
from outfold.linear.fit import LinearFit
from outfold.terms.bases import Powers, Spline
from outfold.terms.term import MOST_PRODUCTS, Levels, Term


def require(holds: bool) -> None:
    """Raise one of ``DAMAGE`` unless the condition holds."""
    if not holds:
        raise ValueError("A stored model is not sound.")


def conforms(value: Any, hint: Any) -> bool:
    """Return whether a value, with all that it holds, has the type that a field declares."""
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if origin in (Union, UnionType):
        return any(conforms(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is Any:
        return True
    if origin is np.ndarray or not isinstance(origin, type):  # NumPy's aliases are no classes.
        return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    if not isinstance(value, int | float if origin is float else origin):
        return False
    if isinstance(value, Mapping) and parts:
        return _all_conform(value, parts[0]) and _all_conform(value.values(), parts[1])
    if isinstance(value, tuple) and parts and parts[-1] is not Ellipsis:
        return len(value) == len(parts) and all(map(conforms, value, parts))
    return not parts or _all_conform(value, parts[0])


def _all_conform(values: Any, hint: Any) -> bool:
    return all(type(value) is hint or conforms(value, hint) for value in values)


def has_sound_sizes(value: Any) -> bool:
    """Return whether the shapes, counts and codes in one part of a model agree."""
    match value:
        case Spline(knots, mixture, degree):  # SciPy's compiled code trusts these.
            is_whole = mixture.ndim == 2 and knots.shape == (len(mixture) + degree + 1,)
            return is_whole and 0 < degree < len(mixture) and bool((np.diff(knots) >= 0).all())
        case Powers(degree):
            return 0 < degree <= MOST_PRODUCTS
        case Term(widths=widths):
            return all(width is None or width >= 0 for width in widths) and value.width >= 1
        case Levels(levels, seen, slot_of):
            count = prod(map(len, levels))
            return (
                slot_of.shape == (count + 1,)
                and _within(slot_of, len(seen) + 1)
                and _within(seen, count)
            )
        case LinearFit(encoder, solution):
            width = encoder.formula.intercept + sum(term.width for term in encoder.terms)
            vectors = (solution.coefficients, solution.estimates, *solution.limits)
            masks = (solution.pinned, solution.unseen, solution.omitted)
            known = () if solution.unknown is None else solution.unknown[:1]
            arrays = (*vectors, *masks, *known)
            return all(array is None or array.shape == (width,) for array in arrays)
        case Factor(codes, levels):
            return _within(codes, len(levels))
        case Axis(points=Factor() as points, edges=edges):
            return len(points) > 0 and edges is None
        case Axis(edges=edges, bounds=bounds):
            is_cut = value.kind in ("steps", "bands")
            count = len(value) - value.has_gap
            return bounds is not None and (edges is not None and len(edges) + 1 == count) == is_cut
        case Cells(axes, positions, weight, total):
            is_even = positions.shape == weight.shape == total.shape
            return (
                is_even and len(axes) * len(positions) > 0 and _within(positions, cell_count(axes))
            )
    return True


def _within(codes: np.ndarray, count: int) -> bool:
    is_list = codes.ndim == 1 and codes.dtype.kind in "iu"
    return is_list and (not len(codes) or (codes.min() >= 0 and int(codes.max()) < count))


def suits(evidence: Evidence, model: Additive) -> bool:
    """Return whether the evidence could be on this model."""
    tables = {label: summands[0].columns for label, summands in tables_of(model).items()}
    widths = [len(part.fit.solution.coefficients) for part in model.parts]
    return (
        {label: cells.columns for label, cells in evidence.tables.items()} == tables
        and [cells.columns for cells in evidence.profiles] == profiles_of(model)
        and [*map(len, evidence.expected)] in ([], [*map(len, evidence.profiles)])
        and all(
            isinstance(spread, str)
            or {*map(len, (spread.root, spread.alone, spread.usual))} == {width}
            for spread, width in zip(evidence.uncertainties, widths, strict=True)
        )
    )
