"""The templates that make HTML. Users' text is always escaped."""

from functools import cache
from typing import Any

import jinja2

from outfold.display.tables import Shown
from outfold.display.text import clip, printable


@cache
def templates(*packages: str) -> jinja2.Environment:
    """Return this package's templates, with those of any other ``packages``."""
    loaders = [jinja2.PackageLoader(package) for package in ("outfold.display", *packages)]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["clip"] = clip
    environment.filters["cells"] = lambda table: table.cells(Shown.PAGE)
    return environment


def _visible(value: Any) -> Any:
    """Return text with its control characters, which could reorder a sentence, spelt out."""
    return printable(value) if type(value) is str else value
