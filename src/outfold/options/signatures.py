"""Showing the declared options as a function's own keywords, for a notebook to complete."""

import inspect
import textwrap
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from typing import Any, TypeVar

from outfold.options.declaration import Declaration
from outfold.options.reading import ReadOptions
from outfold.options.study import Options

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_HELP_WIDTH = 96  # Fits a 100-column page once help() has indented it.


def keywords_of(*classes: type) -> dict[inspect.Parameter, Declaration]:
    """Return each option that the dataclasses declare as a keyword. None means its default."""
    return {
        inspect.Parameter(
            option.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=option.default,
            annotation=_or_none(declared.accepts or option.type),
        ): declared
        for owner in classes
        for option in fields(owner)
        if (declared := option.metadata.get(Declaration))
    }


def takes_study_keywords(without: Collection[str] = ()) -> Callable[[FunctionT], FunctionT]:
    """Return a decorator that spells out ``**options`` in a function's signature and docstring.

    The function is not wrapped, so a misspelt option still reaches ``Options.of`` for its error.
    """
    keywords = keywords_of(Options, ReadOptions)
    offered = {keyword: keywords[keyword] for keyword in keywords if keyword.name not in without}
    return lambda function: _spell_out(function, offered)


def takes_reading_keywords(function: FunctionT) -> FunctionT:
    """Do the same with only the options for reading a file."""
    return _spell_out(function, keywords_of(ReadOptions))


def _or_none(annotation: Any) -> Any:
    return annotation if annotation is Any else annotation | None


def _spell_out(function: FunctionT, keywords: Mapping[inspect.Parameter, Declaration]) -> FunctionT:
    signature = inspect.signature(function)
    named = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    vars(function)["__signature__"] = signature.replace(parameters=[*named, *keywords])
    lines = [inspect.cleandoc(function.__doc__ or ""), "", "Keyword Args:"]
    for keyword, declared in keywords.items():
        entry = f"{keyword.name}: {declared.help}"
        lines += textwrap.wrap(
            entry, _HELP_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
    lines += ["", "To repeat an option, pass a list."]
    function.__doc__ = "\n".join(lines)
    return function
