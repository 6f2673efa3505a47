"""What an exhibit is, how a kind is declared, and how it gets its table from held-out rows."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Vector, totals_by
from outfold.base.errors import ModelError
from outfold.data.columns import Column
from outfold.data.dataset import Dataset
from outfold.data.frames import FrameKind, export_frame
from outfold.data.target import TargetKind
from outfold.display.blocks import Block, blocks_text
from outfold.display.tables import ReportTable
from outfold.folds.folds import Folds
from outfold.metrics.loss import Loss
from outfold.models.given import Given
from outfold.report.strokes import GREY, INK, MODEL_STYLES, Mark, Panel
from outfold.report.wording import confidence_level, fold_design, outside_sweeps
from outfold.solvers.families import Family
from outfold.summary.schema import ModelSummary, Summary
from outfold.summary.wording import Direction
from outfold.terms.nodes import Call, Name
from outfold.terms.syntax import parse

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PRINTED, _WIDEST_PRINTED = 20, 40  # Rows, and characters in a cell, of a printed exhibit.

_LARGEST_SCORE = 1e30
"""A class that a fit never saw has an infinite score, which no bin could hold."""

MOST_SPLITS = 2_000  # Bounds the tables that have a line, or a set of bins, for each split.
_FEWEST_ROWS = 20  # With fewer held-out rows, nothing is sorted into bins.
_MOST_CLASSES = 6  # Each takes a panel.


@dataclass(frozen=True, eq=False, repr=False)
class Exhibit:
    """A table and its plot. ``caption`` says how to read them.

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

    def __repr__(self) -> str:
        table = replace(self, frame=self.frame.head(_MOST_PRINTED)).as_table()
        columns = [replace(column, widest=_WIDEST_PRINTED) for column in table.columns]
        more = self.frame.height - len(table.rows)
        note = f"{f'... and {more:,} more. ' if more else ''}See .table and .plot()."
        names = len(list(takewhile(lambda column: column.is_text, columns[:2]))) or 1
        table = replace(table, columns=columns, note=note, names=names)
        return blocks_text(
            [Block(f"{self.title} ({self.name!r})", self.caption), Block(table=table)]
        )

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
        return _outermost_word(self.summary["loss"]) in ("mae", "pinball")

    def is_given(self, model: str) -> bool:
        """Return whether a model is a column of predictions that were made elsewhere."""
        return _outermost_word(self.by_name[model]["model"]) == Given.word

    def actual_mark(self, table: pl.DataFrame) -> Mark:
        """Return how the mean response in a bin is drawn."""
        bars = f", with {self.level} interval" if table["lower"].count() else ""
        return Mark(f"actual{bars}", INK)


def _outermost_word(text: str) -> str | None:
    """Return the word that opens a model or a loss, which a saved run holds only as text.

    >>> [_outermost_word(text) for text in ("pinball(0.9)", "mae", "given(x) ~ z")]
    ['pinball', 'mae', None]
    """
    try:
        node = parse(text)
    except ModelError:  # It describes a Python object.
        return None
    if isinstance(node, Call):
        return node.function
    return node.name if isinstance(node, Name) else None


@dataclass(frozen=True, eq=False)
class Outline:
    """What exhibits must know of a study, besides its summary and its rows.

    Attributes:
        columns: The predictors that each candidate reads.
        splits: The number of splits, over all repeats.
        train_rows: Each split's training rows; None if it trains on all that it does not hold out.
        spans: For rolling folds, where each split's training and held-out periods start and stop,
            counted in rows from the earliest.
        fold_names: The user's label or the period of each fold, if it has one.
        dates: The columns that count days since 1970.
        error_bars: False if a group can lie in several pieces, which would make them too narrow.
        family: That whose link scale the calibration slope is measured on.
        has_events: Whether the response is classes, or a share of events.
    """

    loss: Loss
    columns: Mapping[str, Sequence[str]]
    splits: int
    train_rows: Integers | None = None
    spans: Integers | None = None
    fold_names: Sequence[str] | None = None
    dates: frozenset[str] = frozenset()
    error_bars: bool = True
    resampled: bool = False
    family: Family = field(default_factory=Family)
    has_events: bool = False

    @classmethod
    def of(cls, folds: Folds, loss: Loss, columns: Mapping[str, Sequence[str]]) -> "Outline":
        """Return the outline of folds that are in memory."""
        outline = cls(
            loss, columns, folds.count, fold_names=folds.names, resampled=folds.design.resamples
        )
        if folds.exhaustive or folds.count > MOST_SPLITS:
            return outline
        first = folds.partitions[0]
        if folds.design.follows_time and len(folds.partitions) == 1 and first.windows is not None:
            spans = np.append(0, np.cumsum(np.bincount(first.labels)))[first.windows]
            return replace(outline, train_rows=spans[:, 1] - spans[:, 0], spans=spans)
        sizes = [len(folds.train(split)) for split in range(folds.count)]
        return replace(outline, train_rows=np.array(sizes))


@dataclass(frozen=True, eq=False)
class HeldOutRows:
    """An entry is one held-out row of one split, and a row's entries are all in one piece.

    ``rows`` gives each entry's position in ``data``. ``predicted`` holds, for at least the featured
    models, a mean for each entry (a rate, under exposure) or a row of probabilities. If the rows
    were ``resampled``, a row's weight is shared among its entries. ``scores`` has the decision
    function of each classifier without probabilities, and each given score.
    """

    data: Dataset
    rows: Integers
    splits: Integers
    predicted: Mapping[str, Vector]
    resampled: bool = False
    scores: Mapping[str, Vector] = field(default_factory=dict)

    @cached_property
    def observed(self) -> Vector:
        """Each entry's response."""
        return self.data.response[self.rows]

    @cached_property
    def weight(self) -> Vector:
        """Each entry's weight, which includes its exposure."""
        weight = self.data.weight[self.rows]
        return weight * self.counts if self.resampled else weight

    @cached_property
    def counts(self) -> Vector:
        """How much of a row each entry counts as."""
        if self.resampled:
            return np.asarray(1 / np.bincount(self.rows)[self.rows])
        return np.ones(len(self.rows))

    @cached_property
    def units(self) -> Integers | None:
        """Each entry's group or row, if several entries can share one."""
        if self.data.group is not None:
            return self.data.group[self.rows]
        return self.rows if np.bincount(self.rows).max(initial=0) > 1 else None

    @cached_property
    def by_split(self) -> dict[int, Integers]:
        """The entries of each split that has any. Meant for splits that are few."""
        sizes = np.bincount(self.splits)
        order = np.argsort(self.splits.astype(np.min_scalar_type(len(sizes))), kind="stable")
        parts = np.split(order, np.cumsum(sizes)[:-1])
        return {split: entries for split, entries in enumerate(parts) if len(entries)}

    def column(self, name: str) -> Column:
        """Return each entry's value of a predictor, the exposure or the time."""
        data = self.data
        roles = {data.roles.exposure: data.features.exposure, data.roles.time: data.time}
        values = roles.get(name)
        return (data.features.columns[name] if values is None else values)[self.rows]

    def ordering(self, model: str) -> Vector:
        """Return what a model sorts the entries by: its scores if it has any, made finite."""
        scores = self.scores.get(model)
        if scores is None or np.isnan(scores).any():
            return self.predicted[model]
        return np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)

    def with_means(self, models: Iterable[str]) -> list[str]:
        """Return those of the models that predict a mean or probabilities, and not only scores."""
        return [name for name in models if name not in self.scores]

    def of_class(self, label: int) -> "HeldOutRows":
        """Return the piece with one class of several as the event."""
        data = self.data.with_response((self.data.response == label).astype(np.float64))
        chances = {name: predicted[:, label] for name, predicted in self.predicted.items()}
        return replace(self, data=data, predicted=chances)


@dataclass(frozen=True, eq=False)
class Scope:
    """What is to be tabulated: a study, and a few ``models`` whose predictions are all finite."""

    summary: Summary
    outline: Outline
    models: tuple[str, ...]
    kind: TargetKind

    @property
    def repeats(self) -> int:
        """How often the folds were drawn. Tables give the counts and weights of one repeat."""
        return self.summary["folds"]["repeats"]

    @property
    def varying(self) -> list[str]:
        """The models with predictors. The others' predictions differ only by fold."""
        return [name for name in self.models if self.outline.columns[name]]

    def can_bin(self, sample: HeldOutRows) -> bool:
        """Return whether there is a model to show, and enough rows to sort into bins."""
        return bool(self.models) and round(sample.counts.sum()) // self.repeats >= _FEWEST_ROWS

    def events(self, sample: HeldOutRows) -> Sequence[int | None]:
        """Return what gets a panel each: the commonest of several classes, or else just None."""
        if self.kind.predicts_one_number:
            return [None]
        weights = totals_by(sample.observed.astype(np.intp), sample.weight, len(self.kind.classes))
        return sorted(np.argsort(-weights, kind="stable")[:_MOST_CLASSES].tolist())

    def can_bin_numbers(self, sample: HeldOutRows) -> bool:
        """Return ``can_bin``, unless there are more than two classes."""
        return self.can_bin(sample) and self.kind.predicts_one_number


class Tabulator(ABC):
    """Makes some lines of an exhibit's table. It may be sent to other processes."""

    @abstractmethod
    def sum(self, piece: HeldOutRows) -> Any:
        """Return sums that add across pieces with ``+``, and do not grow with the rows."""

    @abstractmethod
    def finish(self, sums: Any) -> pl.DataFrame | None:
        """Return the lines, from the sums of all rows; None if there is nothing to show."""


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
