"""The text forms of families, losses and fold schemes."""

from collections.abc import Iterable
from dataclasses import fields
from numbers import Real
from typing import Any

from outfold.base.errors import ModelError, SplitError, shorten, suggest
from outfold.folds.catalogue import SCHEMES
from outfold.folds.scheme import Scheme
from outfold.folds.shuffled import FoldColumn, KFold
from outfold.folds.splitter import Splitter
from outfold.metrics.catalogue import metric_named
from outfold.metrics.loss import Loss
from outfold.metrics.metric import Metric
from outfold.metrics.scorer import Scorer, is_scorer
from outfold.options.checks import real_number
from outfold.solvers.families import Family
from outfold.terms.nodes import Call, Name, Number, constant, named_arguments
from outfold.terms.syntax import parse

_SYNONYMS = {"normal": "gaussian", "logistic": "binomial", "bernoulli": "binomial"}


def _word_and_number(text: Any, what: str) -> tuple[str, float | None]:
    word, bracket, rest = str(text).lower().partition("(")
    match parse("_".join(word.split()) + bracket + rest):
        case Name(word) | Call((), word):
            return _SYNONYMS.get(word, word), None
        case Call((part,), word):
            return _SYNONYMS.get(word, word), real_number(
                constant(part), f"The parameter of {word}", -1e300
            )
    raise ModelError(
        f"Cannot read the {what} {shorten(str(text))!r}. Write a name, as in tweedie(1.5)."
    )


def read_family(text: Any) -> Family:
    """Return the family that ``text`` spells."""
    return text if isinstance(text, Family) else Family(*_word_and_number(text, "family"))


def read_loss(value: Any) -> Metric:
    """Return the loss that ``value`` spells, or that a per-row function computes."""
    if isinstance(value, Metric):
        return value
    if is_scorer(value):
        return Scorer(value)
    if callable(value):
        return Loss("function", function=value)
    return metric_named(*_word_and_number(value, "loss"))


def read_scheme(value: Any) -> Scheme:
    """Return the scheme for a number, a text, a scikit-learn splitter or a list of splits."""
    if isinstance(value, Scheme):
        return value
    if isinstance(value, Real):
        return KFold(value)  # type: ignore[arg-type]
    if not isinstance(value, str):
        if isinstance(value, type) or not (hasattr(value, "split") or isinstance(value, Iterable)):
            raise SplitError(
                f"Cannot make folds from {shorten(repr(value))}. Give a number or a splitter."
            )
        return Splitter(value if hasattr(value, "split") else list(value))
    match node := parse(value):
        case Name(word):
            node = Call.of(word)
        case Call():
            pass
        case _:
            node = Call.of("kfold", node)
    if (kind := SCHEMES.get(node.function.lower())) is None:
        raise SplitError(
            f"There are no folds {shorten(node.function)!r}. {suggest(node.function, SCHEMES)} "
            f"For your own assignment, write column({Name(shorten(node.function))})."
        )
    named = named_arguments(node, [option.name for option in fields(kind)])  # type: ignore[arg-type]
    if kind is FoldColumn and not named:
        raise SplitError("column() needs the name of the column that holds each row's fold.")
    settings = {name: constant(part) for name, part in named.items()}
    if isinstance(column := named.get("column"), Name | Number):
        settings["column"] = column.label
    return kind(**settings)
