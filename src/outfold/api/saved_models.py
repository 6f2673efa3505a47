"""A run's final models as data: ``models.zip``, an archive of JSON and arrays.

``FORMAT`` lists every class and field that it may hold. Users' files have these names, so a
change to one needs a new format and a migration. A field that is not listed is not kept.
Format 3 only added classes and fields to format 2, and the fields' defaults give its behaviour.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import prod
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from outfold.arrays import Vector
from outfold.data.calendar import Calendar
from outfold.data.columns import Column, Factor
from outfold.data.dataset import Roles
from outfold.data.table import Convention
from outfold.data.training import TrainingColumn
from outfold.effects.additive import Additive
from outfold.effects.evidence import Evidence, profiles_of, tables_of
from outfold.effects.grids import Axis, Cells, cell_count
from outfold.effects.keys import KeyType
from outfold.effects.uncertainty import Uncertainty
from outfold.engine.fitted import Scaled
from outfold.linear.classes import MultinomialFit
from outfold.linear.fit import LinearFit
from outfold.models.cap import CappedFit
from outfold.models.given import GivenFit
from outfold.models.product import ProductFit
from outfold.selection.inner import Chosen
from outfold.selection.learned import LearnedFit
from outfold.solvers.families import Family
from outfold.solvers.links import Link
from outfold.solvers.objective import Objective
from outfold.solvers.solution import Solution
from outfold.stored import Format, Packer, Unpacker
from outfold.study.final import FittedModel
from outfold.study.lags import Lag, Timeline
from outfold.terms import nodes
from outfold.terms.band import Bands
from outfold.terms.bases import NaturalSpline, Polynomial, Powers, Spline, Standardiser
from outfold.terms.credibility import Credibility
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula
from outfold.terms.learned import LearnedColumns
from outfold.terms.scale import Scale, Smearing
from outfold.terms.smooths import RandomEffect, Smooth, Surface
from outfold.terms.term import MOST_PRODUCTS, Levels, Term
from outfold.terms.typed_nodes import Codes, Moment, Multiplier

_FIELDS: dict[type, str] = {
    # A model, and how it reads new rows.
    FittedModel: "name text rows fitted choices inputs exposure classes matrix_width "
    "exposure_column missing_values timeline evidence exposure_median",
    TrainingColumn: "kind convention filled levels order bounds values extrapolates",
    Convention: "decimal percent currency date_order date_format zone labels",
    Timeline: "roles every lags history longest_step calendar time_column counts_blank_times",
    Calendar: "unit step origin weekdays clock_times spelling parts_a_year",
    Roles: "response weight exposure group time",
    Lag: "column periods",
    # Fits.
    LinearFit: "encoder solution objective smearing",
    MultinomialFit: "classes present by_class against_first",
    ProductFit: "count size paid_share claims",
    GivenFit: "column rate",
    Scaled: "fitted factor label",
    CappedFit: "fitted factor label at claims",
    Chosen: "fitted chosen",
    LearnedFit: "fitted columns",
    Solution: "coefficients estimates pinned unseen unknown limits omitted",
    Objective: "family link",
    Family: "name parameter",
    Link: "name",
    Smearing: "scale shift added",
    Scale: "function base",
    # Terms.
    Encoder: "formula terms for_offsets",
    Formula: "response terms intercept offsets scale",
    Term: "variables learned levels widths shifts",
    Levels: "levels seen slot_of",
    LearnedColumns: "calls learned",
    Polynomial: "origin steps first",
    Powers: "degree",
    Spline: "knots mixture degree",
    NaturalSpline: "knots mixture degree",
    Standardiser: "mean spread",
    Smooth: "spline roughness direction",
    Surface: "margins mixture roughness",
    RandomEffect: "",
    Bands: "cuts scores direction dated",
    Credibility: "adjustments constant",
    # Expressions.
    nodes.Number: "value text",
    nodes.Text: "value",
    nodes.Word: "value",
    nodes.Name: "name",
    nodes.Chain: "parts operators",
    nodes.Prefix: "parts operator",
    nodes.Brackets: "parts",
    nodes.Listing: "parts",
    nodes.Call: "parts function keywords",
    Multiplier: "parts",
    Codes: "parts labels",
    Moment: "value text",
    # What effects and rating tables need.
    Evidence: "tables profiles expected uncertainties folds level balance",
    Cells: "axes positions weight total",
    Axis: "column kind points key_type edges bounds is_whole",
    Factor: "codes levels order",
    KeyType: "name unit zone",
    Uncertainty: "root alone usual reach",
}
FORMAT: Format = {kind: tuple(names.split()) for kind, names in _FIELDS.items()}

BYTES_WITH_INTERVALS, MOST_BYTES = 16e6, 64e6
"""Before compression: past the first, models lose their intervals; past the second, no more go."""
_SPECIMENS = 8


def pack_models(models: Sequence[FittedModel]) -> tuple[bytes, list[str]]:
    """Return the archive of as many of the models as there is room for, and their names."""
    packer, packed = Packer(FORMAT), dict[str, Any]()
    for model in models:
        if packer.size > MOST_BYTES:
            break
        if model.evidence is not None and packer.size > BYTES_WITH_INTERVALS:
            model = replace(model, evidence=model.evidence.bare())
        classes = model.classes.astype(str) if model.classes.dtype == object else model.classes
        packed[model.name] = packer.pack([replace(model, classes=classes), _specimen_prices(model)])
    packer.write(content := io.BytesIO(), list(packed.values()))
    return content.getvalue(), list(packed)


def unpack_models(content: bytes) -> dict[str, tuple[FittedModel, Vector]]:
    """Return each model by name, with its specimen prices. Damage raises one of ``DAMAGE``."""
    found = {}
    for model, prices in _CheckingUnpacker(FORMAT).read(io.BytesIO(content)):
        classes = model.classes.astype(object) if model.classes.dtype.kind == "U" else model.classes
        found[model.name] = replace(model, classes=classes), prices
    return found


def gives_its_prices(model: FittedModel, prices: Vector) -> bool:
    """Return whether a model that was read prices its specimen rows as it did when it was saved."""
    if (evidence := model.evidence) is not None:
        _require(isinstance(model.additive, Additive) and _suits(evidence, model.additive))
        for fold in evidence.folds:
            _specimen_prices(replace(model, fitted=fold))
    found = _specimen_prices(model)
    room = 1e-9 * np.abs(prices[np.isfinite(prices)]).max(initial=0)
    return found.shape == prices.shape and np.allclose(found, prices, 1e-9, room, equal_nan=True)


def _specimen_prices(model: FittedModel) -> Vector:
    """Return the rates of a few made-up rows that span each column's range."""
    columns = {
        name: _specimens(training, np.roll(np.arange(_SPECIMENS), at) / (_SPECIMENS - 1))
        for at, (name, training) in enumerate(model.inputs.items())
    }
    return model.predict_columns(columns, None, _SPECIMENS)[0]


def _specimens(training: TrainingColumn, shares: Vector) -> Column:
    if training.kind == "text":
        distinct, codes = np.unique(
            (shares * (len(training.levels) - 1)).round(), return_inverse=True
        )
        return Factor(codes, tuple(training.levels[int(at)] for at in distinct), training.order)
    if training.values:
        return np.array([training.values[int(at)] for at in shares * (len(training.values) - 1)])
    low, high = training.bounds or (1.0, 1.0)
    return low * (1 - shares) + high * shares


class _CheckingUnpacker(Unpacker):
    """Refuses fields of the wrong type, and sizes that disagree, before any code relies on them."""

    def check(self, value: Any) -> None:
        kind: type = type(value)
        for name, hint in _hints(kind).items():
            _require(_conforms(getattr(value, name), hint))
        _require(_has_sound_sizes(value))


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError("A stored model is not sound.")


@cache
def _hints(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {name: hints[name] for name in FORMAT[kind]}


def _conforms(value: Any, hint: Any) -> bool:
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if origin in (Union, UnionType):
        return any(_conforms(value, part) for part in parts)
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
        return len(value) == len(parts) and all(map(_conforms, value, parts))
    return not parts or _all_conform(value, parts[0])


def _all_conform(values: Any, hint: Any) -> bool:
    return all(type(value) is hint or _conforms(value, hint) for value in values)


def _has_sound_sizes(value: Any) -> bool:
    match value:
        case Spline(knots, mixture, degree):  # SciPy's compiled code trusts these.
            is_whole = mixture.ndim == 2 and knots.shape == (len(mixture) + degree + 1,)
            return is_whole and 0 < degree < len(mixture) and bool((np.diff(knots) >= 0).all())
        case Powers(degree):
            return 0 < degree <= MOST_PRODUCTS
        case Term(widths=widths):
            return all(one is None or one >= 0 for one in widths) and value.width >= 1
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
            return all(one is None or one.shape == (width,) for one in (*vectors, *masks, *known))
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


def _suits(evidence: Evidence, model: Additive) -> bool:
    """Return whether the evidence could be on this model."""
    tables = {label: summands[0].columns for label, summands in tables_of(model).items()}
    widths = [len(part.fit.solution.coefficients) for part in model.parts]
    return (
        {label: cells.columns for label, cells in evidence.tables.items()} == tables
        and [cells.columns for cells in evidence.profiles] == profiles_of(model)
        and [*map(len, evidence.expected)] in ([], [*map(len, evidence.profiles)])
        and all(
            isinstance(one, str) or len(one.root) == len(one.alone) == len(one.usual) == width
            for one, width in zip(evidence.uncertainties, widths, strict=True)
        )
    )
