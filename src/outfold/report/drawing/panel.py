"""The parts of a plot, described without Matplotlib."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from outfold.report.text import clip, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK, GREY, PALE = "#1d2733", "#6b7684", "#dde2e8"
BLUE, ORANGE = "#1f5a9e", "#d9741f"
# Shapes differ too, for readers and printers without colour.
MODEL_STYLES = ((BLUE, "D"), (ORANGE, "s"), ("#2a9482", "^"), ("#9467b5", "v"))


def label(text: object, width: int = 28) -> str:
    """Return users' text as it can stand in a figure."""
    return clip(printable(str(text)), width)


@dataclass(frozen=True)
class Mark:
    """One entry of a legend. ``shape`` is a Matplotlib marker, ``area``, ``line`` or ``dashes``."""

    text: str
    colour: str
    shape: str = "o"


@dataclass(frozen=True)
class Panel:
    """One small plot. Panels stand two abreast, or alone on a narrow screen."""

    title: str
    draw: Callable[["Axes"], None]
    height: float = 2.45
    """In inches."""
