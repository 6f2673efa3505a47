"""Ranking a model's terms by how much they move its predictions."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from outfold.report import strokes
from outfold.report.exhibits.effect_profile import Profile
from outfold.report.strokes import Panel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_RANKED = 14  # As many rows as the tallest of the other panels has.


def ranking_panel(profiles: Sequence[Profile], prefix: str) -> Panel:
    """Return a bar for each of one model's largest terms, under a title with that prefix."""
    ranked = sorted(profiles, key=lambda profile: -profile.size)[:_MOST_RANKED]
    extent = f" ({len(ranked)} of {len(profiles)})" if len(ranked) < len(profiles) else ""
    title = f"{prefix}How much each term moves predictions{extent}"
    return Panel(title, partial(_bars, ranked), strokes.rows_height(len(ranked)))


def _bars(ranked: Sequence[Profile], axes: "Axes") -> None:
    first = ranked[0]
    axes.barh(range(len(ranked)), [term.size for term in ranked], 0.7, color=first.mark.colour)
    strokes.name_rows(axes, [term["term"] for term in ranked])
    axes.set_xlabel(f"standard deviation of its {'log ' * first.is_ratio}{first.quantity}")
