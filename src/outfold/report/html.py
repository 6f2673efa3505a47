"""The report's templates filled in, for the page and for notebooks."""

from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from outfold.display.html import templates
from outfold.report.strokes import Panel


def render(template: str, **values: Any) -> str:
    """Return a template, filled in."""
    return templates("outfold.report").get_template(template).render(values)


def figures(panels: Sequence[Panel], salt: str) -> list[tuple[str, Markup]]:
    """Return each panel's title and SVG. ``salt`` keeps their ids apart from any others'."""
    from outfold.report.canvas import draw_svg

    return [
        (panel.title, Markup(draw_svg(panel, f"{salt}{number}")))
        for number, panel in enumerate(panels)
    ]
