"""HTML from the templates, for the page and for notebooks. Users' text is always escaped."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from outfold.report.document import Block
from outfold.report.strokes import Panel
from outfold.report.tables import Shown
from outfold.report.text import clip, printable


def render(template: str, **values: Any) -> str:
    """Return a template, filled in."""
    return _templates().get_template(template).render(values)


def blocks_html(blocks: Sequence[Block]) -> str:
    """Return paragraphs, tables and commands for a notebook."""
    return render("blocks.html", blocks=blocks)


def figures(panels: Sequence[Panel], salt: str) -> list[tuple[str, Markup]]:
    """Return each panel's title and SVG. ``salt`` keeps their ids apart from any others'."""
    from outfold.report.canvas import draw_svg

    return [
        (panel.title, Markup(draw_svg(panel, f"{salt}{number}")))
        for number, panel in enumerate(panels)
    ]


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("outfold.report"),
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
