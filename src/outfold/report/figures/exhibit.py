"""What an exhibit is made from, and what it is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from outfold.data.frames import FrameKind, export_frame
from outfold.report.text import clip, printable
from outfold.study.schema import ModelSummary, Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK, GREY, PALE = "#1d2733", "#6b7684", "#dde2e8"
BLUE, ORANGE = "#1f5a9e", "#d9741f"
# Shapes differ too, for readers and printers without colour.
_MODEL_STYLES = ((BLUE, "D"), (ORANGE, "s"), ("#2a9482", "^"), ("#9467b5", "v"))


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


@dataclass(frozen=True, eq=False, repr=False)
class Exhibit:
    """A table and its plot. ``caption`` says how to read them."""

    title: str
    caption: str
    frame: pl.DataFrame
    panels: Sequence[Panel]
    legend: Sequence[Mark] = ()
    name: str = ""
    kind: FrameKind = "polars"

    def __repr__(self) -> str:
        return f"<exhibit {self.name!r}: {self.title}; see .table and .plot()>"

    @cached_property
    def table(self) -> Any:
        """The numbers, as the kind of frame that the data came in."""
        return export_frame(self.frame, self.kind)

    def plot(self) -> "Figure":
        """Draw the exhibit in a new Matplotlib figure."""
        from outfold.report.figures.canvas import draw_figure

        return draw_figure(self)


@dataclass(frozen=True, eq=False)
class View:
    """A result, with the few models to show. ``asked`` says that the user named them."""

    summary: Summary
    tables: Mapping[str, pl.DataFrame]
    models: Sequence[str]
    asked: bool = False

    @cached_property
    def by_name(self) -> dict[str, ModelSummary]:
        """Every model's summary."""
        return {model["name"]: model for model in self.summary["models"]}

    def mark(self, model: str) -> Mark:
        """Return how a model is drawn, which is the same in every exhibit."""
        if model not in self.models:
            return Mark(model, GREY)
        return Mark(model, *_MODEL_STYLES[self.models.index(model)])

    def marks(self, table: pl.DataFrame) -> list[Mark]:
        """Return the marks of the models in a table."""
        return [self.mark(name) for name in table["model"].unique(maintain_order=True)]

    @property
    def response(self) -> str:
        """What is predicted, in words."""
        roles = self.summary["roles"]
        per = f" per unit of {roles['exposure']}" if "exposure" in roles else ""
        return roles["response"] + per

    @property
    def weight(self) -> str:
        """What bins hold equal amounts of."""
        roles = self.summary["roles"]
        if "weight" in roles:
            return "weighted exposure" if "exposure" in roles else "weight"
        return "exposure" if "exposure" in roles else "rows"

    @property
    def bins(self) -> str:
        """What rows are sorted into."""
        return f"bins of about equal {'size' if self.weight == 'rows' else self.weight}"

    @property
    def level(self) -> str:
        """The level of every interval, as a percentage."""
        interval = self.summary.get("interval")
        return f"{100 * (interval['level'] if interval else 0.95):g}%"

    @property
    def rolling(self) -> bool:
        """Whether each fold is a period."""
        return self.summary["folds"]["scheme"].startswith("rolling")

    def actual_mark(self, table: pl.DataFrame) -> Mark:
        """Return how the mean response in a bin is drawn."""
        bars = f", with {self.level} interval" if table["lower"].count() else ""
        return Mark(f"actual{bars}", INK)
