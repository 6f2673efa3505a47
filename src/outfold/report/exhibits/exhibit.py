"""What an exhibit is, the view of a result that it is made from, and how a kind is declared."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import polars as pl

from outfold.data.frames import FrameKind, export_frame
from outfold.display.blocks import Block, blocks_text
from outfold.display.tables import ReportTable
from outfold.models.given import Given
from outfold.report.exhibits.tabulating import HeldOutRows, Scope, Tabulator
from outfold.report.strokes import GREY, INK, MODEL_STYLES, Mark, Panel
from outfold.report.wording import confidence_level, fold_design, outside_sweeps
from outfold.summary.schema import ModelSummary, Summary
from outfold.summary.wording import Direction

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PRINTED, _WIDEST_PRINTED = 20, 40  # Rows, and characters in a cell, of a printed exhibit.


@dataclass(frozen=True, eq=False, repr=False)
class Exhibit:
    """A table and its plot. ``caption`` says how to read them, and ``notes`` what to beware of.

    The page leaves out the ``unlisted`` columns, and shows only the table unless ``drawn_on_page``.
    One that would repeat another is not ``on_page`` at all.
    It gives some columns other ``headings`` than their names.
    """

    title: str
    caption: str
    frame: pl.DataFrame
    panels: Sequence[Panel]
    legend: Sequence[Mark] = ()
    drawn_on_page: bool = True
    unlisted: Sequence[str] = ()
    on_page: bool = True
    name: str = ""
    kind: FrameKind = "polars"
    headings: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        table = replace(self, frame=self.frame.head(_MOST_PRINTED)).as_table()
        columns = [replace(column, widest=_WIDEST_PRINTED) for column in table.columns]
        more = self.frame.height - len(table.rows)
        note = f"{f'... and {more:,} more. ' if more else ''}See .table and .plot()."
        names = len(list(takewhile(lambda column: column.is_text, columns[:2]))) or 1
        table = replace(table, columns=columns, note=note, names=names)
        about = Block(f"{self.title} ({self.name!r})", self.caption, items=self.notes)
        return blocks_text([about, Block(table=table)])

    def _repr_html_(self) -> str:
        from outfold.report.html import figures, render

        # One notebook may show it twice, and the drawings' ids must then differ.
        panels = figures(self.page_panels, os.urandom(6).hex())
        return render("exhibit.html", exhibit=self, panels=panels)

    @property
    def page_panels(self) -> Sequence[Panel]:
        """The panels that a page draws."""
        return self.panels if self.drawn_on_page else ()

    @cached_property
    def table(self) -> Any:
        """The numbers, as the kind of frame that the data came in."""
        return export_frame(self.frame, self.kind)

    def plot(self, ax: Any = None) -> "Figure":
        """Draw the exhibit in a new Matplotlib figure, or in ``ax``, and return that figure.

        One axes takes the first panel. A list or an array of them takes a panel each.
        """
        from outfold.report.canvas import draw_figure

        return draw_figure(self.title, self.panels, self.legend, ax)

    def as_table(self) -> ReportTable:
        """Return the numbers, described for rendering."""
        return ReportTable.of_frame(self.name, self.frame.rename(self.headings), self.unlisted)


@dataclass(frozen=True, eq=False)
class View:
    """A result, with the few models to show. ``asked`` says that the user named them."""

    summary: Summary
    tables_of: Callable[[Sequence[str]], Mapping[str, pl.DataFrame]]
    models: Sequence[str]
    asked: bool = False
    tabulated: Sequence[str] = ()
    """The models for which to make ``tables``. If empty, they are the featured ones."""

    @cached_property
    def tables(self) -> Mapping[str, pl.DataFrame]:
        """The tabulated exhibits' tables, which may take a pass over the rows."""
        return self.tables_of(self.tabulated)

    @property
    def featured_tables(self) -> Mapping[str, pl.DataFrame]:
        """The tables as they are when no model is asked for, which a saved run holds."""
        return self.tables_of(())

    @cached_property
    def by_name(self) -> dict[str, ModelSummary]:
        """Every model's summary."""
        return {model["name"]: model for model in self.summary["models"]}

    def candidates(self) -> list[ModelSummary]:
        """Return the models to show and, unless those were asked for, the others outside sweeps."""
        others = [] if self.asked else outside_sweeps(self.summary, self.summary["models"])
        names = dict.fromkeys([*self.models, *(model["name"] for model in others)])
        return [self.by_name[name] for name in names]

    def mark(self, model: str) -> Mark:
        """Return how a model is drawn, which is the same in every exhibit."""
        if model not in self.models:
            return Mark(model, GREY)
        return Mark(model, *MODEL_STYLES[self.models.index(model)])

    def marks(self, table: pl.DataFrame) -> list[Mark]:
        """Return the marks of the models in a table."""
        return [self.mark(name) for name in table["model"].unique(maintain_order=True)]

    def metric(self, model: str, name: str) -> float | None:
        """Return a model's value of a metric, if the study has it under any heading."""
        summary: Any = self.by_name[model]
        values = {metric["name"]: metric["value"] for metric in summary.get("metrics", ())}
        value: float | None = values.get(name, summary.get(name))
        return summary["cv"] if self.summary["loss"] == name else value

    @property
    def words(self) -> Direction:
        """The words for the loss."""
        return Direction.of(self.summary)

    @property
    def fold_names(self) -> list[str]:
        """Each fold's site or period, if it has one. An older run has them only in a table."""
        if "names" in self.summary["folds"]:
            return self.summary["folds"]["names"] or []
        return [] if (folds := self.tables.get("folds")) is None else folds["fold"].to_list()

    @property
    def has_events(self) -> bool:
        """Whether the chance of an event is what is predicted."""
        return self.summary["family"] == "binomial" and "exposure" not in self.summary["roles"]

    @property
    def response(self) -> str:
        """What is predicted, in words."""
        if self.has_events:
            return "event rate"
        roles = self.summary["roles"]
        per = f" per unit of {roles['exposure']}" if "exposure" in roles else ""
        return roles["response"] + per

    @property
    def weight(self) -> str:
        """What bins hold equal amounts of."""
        roles = self.summary["roles"]
        if "weight" in roles or "follow_up" in self.summary:  # Censoring weights the rows.
            return "weighted exposure" if "exposure" in roles else "weight"
        return "exposure" if "exposure" in roles else "rows"

    @property
    def bins(self) -> str:
        """What rows are sorted into."""
        return f"bins of about equal {'size' if self.weight == 'rows' else self.weight}"

    @property
    def level(self) -> str:
        """The level of every interval, as a percentage."""
        return f"{100 * confidence_level(self.summary):g}%"

    @property
    def rolling(self) -> bool:
        """Whether each fold is a period."""
        design = fold_design(self.summary)
        return design is not None and design.follows_time

    @property
    def resampled(self) -> bool:
        """Whether each fold is a resample of the bootstrap."""
        design = fold_design(self.summary)
        return design is not None and design.resamples

    @property
    def aims_at_quantile(self) -> bool:
        """Whether the loss is least at a quantile of the response, and not at its mean."""
        return self.summary["quantile"] is not None

    def is_given(self, model: str) -> bool:
        """Return whether a model is a column of predictions that were made elsewhere."""
        return self.by_name[model]["kind"] == Given.word

    def actual_mark(self, table: pl.DataFrame) -> Mark:
        """Return how the mean response in a bin is drawn."""
        bars = f", with {self.level} interval" if table["lower"].count() else ""
        return Mark(f"actual{bars}", INK)


@dataclass(frozen=True)
class ExhibitKind:
    """One kind of exhibit.

    Attributes:
        needs: What a study must have, to complete "The exhibit needs ...".
        show: Returns the exhibit, or None if it does not suit the study.
        tabulate: Given a sample of the rows, returns what makes ``view.tables[name]``.
        tables_follow_models: False if the tables that it reads are the same for any models, so that
            a saved run can show it for others than the featured ones.
    """

    name: str
    needs: str
    show: Callable[[View], Exhibit | None]
    tabulate: Callable[[Scope, HeldOutRows], Iterable[Tabulator]] | None = None
    tables_follow_models: bool = True
