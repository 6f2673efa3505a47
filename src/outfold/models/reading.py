"""From whatever the user passed as models to named ``Model`` objects with parsed formulas."""

import inspect
import re
from collections.abc import Iterator, Mapping
from itertools import chain, count
from typing import Any

from outfold import models as models_package
from outfold.base.errors import ModelError, list_some, shorten, suggest
from outfold.base.public_names import HOMES, public_object
from outfold.data.names import Names
from outfold.models.external import Estimator, Function
from outfold.models.fixed import Saved
from outfold.models.linear import GLM
from outfold.models.model import Model, OpenModel, Sweep
from outfold.models.sweeps import expand
from outfold.terms.formula import split_formula
from outfold.terms.functions import OPTIONS
from outfold.terms.nodes import (
    Braces,
    Brackets,
    Call,
    Chain,
    Listing,
    Name,
    Node,
    Prefix,
    Text,
    constant,
    named_arguments,
)
from outfold.terms.syntax import LONGEST_TEXT, parse

PREDICTION_COLUMNS = ("row", "repeat", "fold", "observed")
"""The other columns of the table of predictions, whose names no model may take."""
MOST_WRAPPERS = 6
"""How deeply models may be nested. Each level multiplies the number of fits."""

_PUBLIC = [
    public_object(name)
    for name, home in HOMES.items()
    if home.startswith(f"{models_package.__name__}.")
]
_BY_WORD: dict[str, type[Model]] = {
    kind.word: kind for kind in _PUBLIC if issubclass(kind, Model) and kind.word.islower()
}
# A colon also crosses terms, so it ends a name only after one word or before a space.
_NAMED = re.compile(r"\s*(?:([\w.]+)\s*:|([^~:`(]+?)\s*:\s)(.*)", re.DOTALL)


def read_models(models: Any, names: Names) -> dict[str, Model]:
    """Return the models by name. An earlier model's name is replaced by its formula."""
    reader = _ModelReader(names)
    for name, value in _named(models):
        model = reader.model(value)
        if name is None:
            name = _default_name(value, model, reader.earlier)
        if name in reader.earlier or name in PREDICTION_COLUMNS or not name:
            raise ModelError(
                f"A model cannot be named {shorten(name)!r}: names must differ from each other "
                f"and from {list_some(PREDICTION_COLUMNS)}. Rename it."
            )
        reader.earlier[name] = model
    if not reader.earlier:
        raise ModelError("There is no model to compare. Give one, as in -m 'y ~ x'.")
    return reader.earlier


def formulas_in(model: Model) -> Iterator[Node]:
    """Yield every formula of a model that has been read."""
    for part in model.parts:
        yield from formulas_in(part) if isinstance(part, Model) else (part,)


def _formulas_but_starts(model: Model) -> Iterator[Node]:
    """Yield a model's formulas, without those of a model that it only starts from."""
    if model.wraps:
        for part in model.parts:
            yield from _formulas_but_starts(part)
    else:
        yield from model.parts[:1]


def _named(models: Any) -> Iterator[tuple[str | None, Any]]:
    if isinstance(models, Mapping):
        yield from ((str(name), value) for name, value in models.items())
        return
    for value in models if isinstance(models, list | tuple) else [models]:
        if isinstance(value, str) and (match := _NAMED.fullmatch(value[: LONGEST_TEXT + 200])):
            yield match[1] or match[2], value[match.start(3) :]
        else:
            yield None, value


def _default_name(value: Any, model: Model, taken: Mapping[str, Model]) -> str:
    name = " ".join(value.split()) if isinstance(value, str) else repr(model)
    if isinstance(model, Estimator):
        name = type(model.estimator).__name__
    elif isinstance(model, Function):
        name = getattr(model.function, "__name__", "function").strip("<>")
    elif isinstance(model, Saved) and value is model.run:
        name = model.finished.name
    name = shorten(name, 120)
    numbered = (f"{name} ({number})" for number in count(2))
    return next(free for free in chain([name], numbered) if free not in taken)


def _depth(model: Model) -> int:
    return max((1 + _depth(part) for part in model.parts if isinstance(part, Model)), default=0)


class _ModelReader:
    """Reads models in turn, so that each may refer by name to the ``earlier`` ones."""

    def __init__(self, names: Names) -> None:
        self.names, self.earlier = names, dict[str, Model]()

    def model(self, value: Any, *, whole: bool = False) -> Model:
        """Return the model. With ``whole``, an earlier name stands for that very model."""
        if isinstance(value, str | Text):
            value = parse(value.value if isinstance(value, Text) else value)
        if isinstance(value, Name) and whole and value.name in self.earlier:
            named = self.earlier[value.name].replace()
            named.alias = value.name
            return named
        if isinstance(value, Call) and value.function not in OPTIONS:
            value = _construct(value)
        elif isinstance(value, Node):
            value = GLM(value)
        elif not isinstance(value, Model) and isinstance(value, public_object("FittedModel")):
            value = Saved(value)
        elif not isinstance(value, Model):
            is_function = callable(value) and not hasattr(value, "fit")
            value = Function(value) if is_function else Estimator(value)
        model: Model = value.detached()
        if model.wraps:
            parts: list[Any] = [
                self.model(part, whole=model.keeps_named_models) for part in model.parts
            ]
        else:
            parts = [self.formula(part, model.word) for part in model.parts[:1]]
            parts += [self.model(start, whole=True) for start in model.parts[1:]]
        model = model.replace(parts)
        if _depth(model) > MOST_WRAPPERS:
            raise ModelError(
                f"{model.word}() is nested more than {MOST_WRAPPERS} wrappers deep. "
                "List the candidates in one choose() instead."
            )
        return model

    def formula(self, value: Any, word: str) -> Node:
        """Return the formula of a model ``word``, with earlier models' names written out."""
        if isinstance(value, str | Text):
            value = parse(value.value if isinstance(value, Text) else value)
        if not isinstance(value, Node) or (isinstance(value, Call) and value.function in _BY_WORD):
            raise ModelError(f"{word}() takes a formula, such as y ~ x, not {shorten(str(value))}.")
        left, right = split_formula(value)
        bare, lefts = right is value, list[Node | None]()

        def substituted(node: Node) -> Node | None:
            if isinstance(node, Call):
                return node
            # After a ~, a column keeps its meaning even if a model has the same name.
            if isinstance(node, Name) and node.name in self.earlier:
                leads = bare and not lefts
                if leads or node.name not in self.names.columns:
                    named_left, named_right = split_formula(self._formula_of(node.name))
                    lefts.append(named_left)
                    return Brackets((named_right,))
            return None

        right = right.rewrite(substituted) if self.earlier else right
        if bare and not lefts:
            first = next((part.name for part in value.walk() if isinstance(part, Name)), "")
            hint = f" Or, to build on an earlier model: {suggest(first, self.earlier)}"
            raise ModelError(
                f"{shorten(str(value))!r} has no response. Write it as y ~ x or, if --response "
                f"names that, as ~ x.{hint if self.earlier else ''}"
            )
        left = lefts[0] if bare else left
        whole = Prefix((right,), "~") if left is None else Chain((left, right), ("~",))
        return parse(str(whole)) if lefts else whole  # Parsing again applies the limits on size.

    def _formula_of(self, name: str) -> Node:
        formulas = set(_formulas_but_starts(self.earlier[name]))
        if len(formulas) != 1:
            raise ModelError(
                f"The model {name!r} has no single formula to stand for. Write it out."
            )
        return formulas.pop()


def _construct(call: Call) -> Model:
    """Return the model that a call in model text stands for, by the signature of its class."""
    if (kind := _BY_WORD.get(call.function.lower())) is None:
        remedy = suggest(call.function, _BY_WORD)
        if call.function in ("coxph", "cph", "lrm", "lm", "ols"):  # R's, for plain regressions.
            remedy = "Write the formula alone, which gives that model."
        raise ModelError(f"There is no model {shorten(call.function)!r}. {remedy}")
    parameters = list(inspect.signature(kind).parameters.values())
    names = [
        parameter.name
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]
    listed: list[Node] = []
    if parameters[0].kind is inspect.Parameter.VAR_POSITIONAL:  # As in choose(a, b, c).
        pairs = list(zip(call.keywords, call.parts, strict=True))
        listed = [part for key, part in pairs if not key]
        rest = [(key, part) for key, part in pairs if key]
        call = Call(tuple(part for _, part in rest), call.function, tuple(key for key, _ in rest))
    nodes = named_arguments(call, names, others=issubclass(kind, OpenModel))
    if "self" in nodes:
        raise ModelError(f"{call.function}() has no option 'self'. Remove it.")
    # Text gives its first argument even where Python has a default.
    needed = [
        parameter.name
        for parameter in parameters
        if parameter is parameters[0] or parameter.default is parameter.empty
    ]
    if missing := [name for name in needed if name in names and name not in nodes]:
        raise ModelError(
            f"{call.function}() needs its {missing[0]!r}, as in {call.function}({kind.example})."
        )
    return kind(*listed, **{name: _argument(kind, name, node) for name, node in nodes.items()})


def _argument(kind: type[Model], name: str, node: Node) -> Any:
    """Return an argument in model text as Python would pass it. A part is read later."""
    if name in kind.part_names:
        return node
    if name in kind.column_settings:
        return node.value if isinstance(node, Text) else node.label
    if name in kind.term_settings:
        terms = node.parts if isinstance(node, Listing) else (node,)
        return [term.value if isinstance(term, Text) else str(term) for term in terms]
    if isinstance(node, Braces):
        return Sweep(*map(constant, node.parts), texts=[*map(str, node.parts)])
    variants = expand(node)
    if len(variants) == 1:
        return constant(variants[0].model)
    texts = [variant.text for variant in variants]  # As in family=tweedie({1.2, 1.5}).
    return Sweep(*(constant(variant.model) for variant in variants), texts=texts)
