"""From whatever the user passed as models to named ``Model`` objects with parsed formulas."""

import inspect
import re
from collections.abc import Iterator, Mapping
from itertools import chain, count
from typing import Any

from outfold.data.names import Names
from outfold.errors import ModelError, list_some, shorten, suggest
from outfold.study import constructors, pricing, wrappers
from outfold.study.constructors import GLM, Estimator, Function, Given
from outfold.study.model import Model, Sweep
from outfold.study.sweeps import expand
from outfold.terms.arguments import constant, named_arguments
from outfold.terms.formula import split_formula
from outfold.terms.functions import OPTIONS
from outfold.terms.nodes import Braces, Brackets, Call, Chain, Name, Node, Prefix, Text
from outfold.terms.syntax import LONGEST_TEXT, parse

PREDICTION_COLUMNS = ("row", "repeat", "fold", "observed")
MOST_WRAPPERS = 6

_BY_WORD: dict[str, type[Model]] = {
    kind.word: kind
    for module in (constructors, wrappers, pricing)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Model) and vars(kind).get("word", "").islower()
}
_EXAMPLES = {"given": "tariff", "cap": "cost ~ x, at=20000", "product": "claims ~ x, cost ~ x"}
# A colon also crosses terms, so it ends a name only after one word or before a space.
_NAMED = re.compile(r"\s*(?:([\w.]+)\s*:|([^~:`(]+?)\s*:\s)(.*)", re.DOTALL)


def read_models(models: Any, names: Names) -> dict[str, Model]:
    """Return the models by name. An earlier model's name is replaced by its formula."""
    reader = _Reader(names)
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


def _own_formulas(model: Model) -> Iterator[Node]:
    """Yield a model's formulas, without those of a model that it only starts from."""
    if model.wraps:
        for part in model.parts:
            yield from _own_formulas(part)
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
    name = shorten(name, 120)
    numbered = (f"{name} ({number})" for number in count(2))
    return next(free for free in chain([name], numbered) if free not in taken)


def _depth(model: Model) -> int:
    return max((1 + _depth(part) for part in model.parts if isinstance(part, Model)), default=0)


class _Reader:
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
            value = GLM(value)  # type: ignore[arg-type]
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
        if _depth(model) > MOST_WRAPPERS:  # Each level multiplies the number of fits.
            raise ModelError(
                f"{model.word}() is nested more than {MOST_WRAPPERS} wrappers deep. "
                "List the candidates in one choose() instead."
            )
        return model

    def formula(self, value: Any, word: str) -> Node:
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
        formulas = set(_own_formulas(self.earlier[name]))
        if len(formulas) != 1:
            raise ModelError(
                f"The model {name!r} has no single formula to stand for. Write it out."
            )
        return formulas.pop()


def _construct(call: Call) -> Model:
    if (kind := _BY_WORD.get(call.function.lower())) is None:
        raise ModelError(
            f"There is no model {shorten(call.function)!r}. {suggest(call.function, _BY_WORD)}"
        )
    parameters = inspect.signature(kind).parameters.values()
    names = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    listed: list[Node] = []
    if kind is wrappers.Choose:
        pairs = list(zip(call.keywords, call.parts, strict=True))
        listed = [part for key, part in pairs if not key]
        rest = [(key, part) for key, part in pairs if key]
        call = Call(tuple(part for _, part in rest), call.function, tuple(key for key, _ in rest))
    arguments: dict[str, Any] = named_arguments(call, names, others=kind.open_ended)
    if "self" in arguments:
        raise ModelError(f"{call.function}() has no option 'self'. Remove it.")
    for name in (p.name for p in parameters if p.name in names and p.name not in arguments):
        is_needed = (
            name == names[0]
            or inspect.signature(kind).parameters[name].default is inspect.Parameter.empty
        )
        if is_needed and kind is not wrappers.Choose:
            example = _EXAMPLES.get(kind.word, "y ~ x")
            raise ModelError(
                f"{call.function}() needs its {name!r}, as in {call.function}({example})."
            )
    for name, part in arguments.items():
        if kind is Given and name == "column":
            arguments[name] = part.value if isinstance(part, Text) else part.label
        elif name in kind.part_names:
            continue
        elif isinstance(part, Braces):
            arguments[name] = Sweep(*map(constant, part.parts), texts=[*map(str, part.parts)])
        elif len(variants := expand(part)) > 1:  # As in family=tweedie({1.2, 1.5}).
            texts = [variant.suffix[1:-1] for variant in variants]
            arguments[name] = Sweep(*(constant(variant.model) for variant in variants), texts=texts)
        else:
            arguments[name] = constant(variants[0].model)
    return kind(*listed, **arguments)
