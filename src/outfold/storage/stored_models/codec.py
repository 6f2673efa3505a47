"""Models to the plain data of the schema and back, with checks on what a file holds."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import cache
from math import isfinite, prod
from operator import attrgetter
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from outfold.base.reasons import Unavailable
from outfold.base.serialization import FORMS
from outfold.data.columns import Factor
from outfold.data.training_columns import Distribution
from outfold.engine.additive import Additive
from outfold.final.effect_inputs import EffectInputs, profiles_of, tables_of
from outfold.final.grids import Axis, GridCells, cell_count
from outfold.learners.linear.fit import LinearFit
from outfold.solvers.risk_sets import Baseline
from outfold.storage.stored_models.schema import EXPRESSIONS
from outfold.terms.bases import Powers, Spline
from outfold.terms.nodes import Branch, Node
from outfold.terms.term import MOST_PRODUCTS, Levels, Term

_MANY_TEXTS = 16  # From this many, a reference is much shorter than the texts that it stands for.
_BYTES_PER_VALUE = 12  # About what a number or a name takes in JSON.


class ModelWriter:
    """Turns models into what JSON can hold, with their ``arrays`` set aside by name.

    An object that occurs twice is written once, and so are equal arrays and long lists of texts.
    ``size`` is about the number of bytes so far, before compression.
    """

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.size = 0
        self._forms = {form.dataclass: form for form in FORMS.values()}
        self._heads = {node_class: head for head, (node_class, _) in EXPRESSIONS.items()}
        # Each object is held beside its record, so that no other can take its ``id``.
        self._records: dict[Hashable, tuple[dict[str, Any], object]] = {}
        self._shared_count = 0

    def write(self, value: Any) -> Any:
        """Return the value as plain data."""
        self.size += _BYTES_PER_VALUE
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not isfinite(value):
            return {"tag": "float", "text": repr(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, Unavailable):
            return value.reason
        if isinstance(value, list):
            return {"tag": "list", "items": [self.write(item) for item in value]}
        if isinstance(value, tuple) and not _are_many_texts(value):
            return [self.write(item) for item in value]
        if isinstance(value, Mapping):
            return self._write_map(tuple(value), tuple(value.values()))
        return self._write_once(value)

    def _write_map(self, keys: tuple[Any, ...], values: tuple[Any, ...]) -> dict[str, Any]:
        is_numeric = _are_many_texts(keys) and {*map(type, values)} == {float}
        return {
            "tag": "map",
            "keys": self.write(keys),
            "values": self.write(np.array(values) if is_numeric else values),
        }

    def _write_once(self, value: Any) -> dict[str, Any]:
        """Return the value's record, or a reference to the record that it already has."""
        identity = _identity(value)
        if identity not in self._records:
            self._records[identity] = self._record(value), value
            return self._records[identity][0]
        record, _ = self._records[identity]
        if "id" not in record:
            record["id"] = self._shared_count
            self._shared_count += 1
        return {"id": record["id"]}

    def _record(self, value: Any) -> dict[str, Any]:
        if isinstance(value, tuple):
            self.size += _BYTES_PER_VALUE * len(value)
            return {"tag": "texts", "items": list(value)}
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.size += value.nbytes
            name = f"array{len(self.arrays)}"
            self.arrays[name] = value
            return {"tag": "array", "name": name}
        if isinstance(value, Node):
            return {"tag": "expression", "tree": self._tree(value)}
        if type(value) not in self._forms:
            raise TypeError(f"{type(value).__name__} cannot be stored. Declare it with stored_as.")
        tag, _, attributes = self._forms[type(value)]
        content = {key: self.write(attrgetter(path)(value)) for key, path in attributes.items()}
        return {"tag": tag, **content}

    def _tree(self, node: Node) -> list[Any]:
        head = self._heads[type(node)]
        _, attributes = EXPRESSIONS[head]
        details = [self.write(getattr(node, attribute)) for attribute in attributes]
        return [head, *details, *map(self._tree, node.children)]


def _are_many_texts(values: tuple[Any, ...]) -> bool:
    return len(values) >= _MANY_TEXTS and {*map(type, values)} == {str}


def _identity(value: Any) -> Hashable:
    if isinstance(value, tuple):
        return value
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()
    return id(value)


class ModelReader:
    """Turns what a ``ModelWriter`` made back into models. Damage raises one of ``DAMAGE``.

    No model may come to more than ``most_values`` once its shared parts are spelled out.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray], most_values: int) -> None:
        self._arrays, self._most_values = arrays, most_values
        self._shared: dict[int, tuple[Any, int]] = {}  # Each value, and how many it counts for.
        self._value_count = 0

    def read(self, data: Any) -> Any:
        """Return the value that the plain data stands for."""
        self._value_count = 0
        return self._value(data)

    def _count(self, values: int) -> None:
        self._value_count += values
        require(self._value_count <= self._most_values)

    def _value(self, data: Any) -> Any:
        self._count(1)
        if isinstance(data, list):
            return tuple(map(self._value, data))
        if not isinstance(data, dict):
            return data
        if data.get("id") in self._shared:
            value, size = self._shared[data["id"]]
            self._count(size)
            return value
        start = self._value_count
        value = self._from_record(data)
        if "id" in data:
            self._shared[data["id"]] = value, self._value_count - start
        return value

    def _from_record(self, record: dict[str, Any]) -> Any:
        match record["tag"]:
            case "float":
                return float(record["text"])
            case "list":
                return list(self._value(record["items"]))
            case "texts":
                return tuple(record["items"])
            case "array":
                return self._arrays[record["name"]]
            case "map":
                keys, values = self._value(record["keys"]), self._value(record["values"])
                items = values.tolist() if isinstance(values, np.ndarray) else values
                return dict(zip(keys, items, strict=True))
            case "expression":
                return self._node(record["tree"])
        _, dataclass, attributes = FORMS[record["tag"]]
        keys = [key for key in record if key not in ("tag", "id")]
        values = {attributes[key]: self._value(record[key]) for key in keys}
        if dataclass is EffectInputs:  # A file holds the reason for a missing covariance as text.
            values["uncertainties"] = tuple(
                Unavailable(stored) if isinstance(stored, str) else stored
                for stored in values["uncertainties"]
            )
        return _assemble(dataclass, values)

    def _node(self, tree: list[Any]) -> Any:
        self._count(1)
        head, *rest = tree
        node_class, attributes = EXPRESSIONS[head]
        details, parts = rest[: len(attributes)], rest[len(attributes) :]
        values = dict(zip(attributes, map(self._value, details), strict=True))
        if parts or issubclass(node_class, Branch):
            values["parts"] = tuple(map(self._node, parts))
        return _assemble(node_class, values)


def _assemble(dataclass: type, values: Mapping[str, Any]) -> Any:
    """Return a checked instance with these attributes. Dotted ones make the dataclasses inside."""
    hints = _field_types(dataclass)
    fields, inner = dict[str, Any](), defaultdict[str, dict[str, Any]](dict)
    for path, value in values.items():
        name, _, rest = path.partition(".")
        if rest:
            inner[name][rest] = value
        else:
            require(conforms(value, hints[name]))
            fields[name] = value
    fields |= {name: _assemble(hints[name], inner[name]) for name in inner}
    instance = dataclass(**fields)
    require(has_sound_sizes(instance))
    return instance


@cache
def _field_types(dataclass: type) -> dict[str, Any]:
    return get_type_hints(dataclass)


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
        case Distribution(edges, levels, counts, design_effect):
            has_every_band = len(counts) == len(edges) + len(levels) + 2
            return has_every_band and min(counts) >= 0 and design_effect >= 1
        case Baseline(times, hazard):
            return times.ndim == 1 and times.shape == hazard.shape and len(times) > 0
        case Factor(codes, levels):
            return _within(codes, len(levels))
        case Axis(points=Factor() as points, edges=edges):
            return len(points) > 0 and edges is None
        case Axis(edges=edges, bounds=bounds):
            is_cut = value.kind in ("steps", "bands")
            count = len(value) - value.has_gap
            return bounds is not None and (edges is not None and len(edges) + 1 == count) == is_cut
        case GridCells(axes, positions, weight, total):
            is_even = positions.shape == weight.shape == total.shape
            return (
                is_even and len(axes) * len(positions) > 0 and _within(positions, cell_count(axes))
            )
    return True


def _within(codes: np.ndarray, count: int) -> bool:
    is_list = codes.ndim == 1 and codes.dtype.kind in "iu"
    return is_list and (not len(codes) or (codes.min() >= 0 and int(codes.max()) < count))


def suits(inputs: EffectInputs, model: Additive) -> bool:
    """Return whether the inputs of the effects could belong to this model."""
    tables = {label: summands[0].columns for label, summands in tables_of(model).items()}
    widths = [len(part.solution.coefficients) for part in model.parts]
    return (
        {label: cells.columns for label, cells in inputs.tables.items()} == tables
        and [cells.columns for cells in inputs.profiles] == profiles_of(model)
        and [*map(len, inputs.expected)] in ([], [*map(len, inputs.profiles)])
        and all(
            isinstance(spread, Unavailable)
            or {*map(len, (spread.root, spread.alone, spread.usual))} == {width}
            for spread, width in zip(inputs.uncertainties, widths, strict=True)
        )
    )
