"""A model fitted to all rows: its effects, its coefficients with their intervals, and its print."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from outfold.base.errors import DataError, ModelError, OutfoldError, counted, list_some, shorten
from outfold.base.reasons import Unavailable
from outfold.data.frames import FrameKind, export_frame
from outfold.display.blocks import Block, blocks_html, blocks_text
from outfold.display.numbers import short_text, significant, span
from outfold.display.tables import ReportTable, TableColumn
from outfold.engine.additive import Additive
from outfold.engine.choices import Choices
from outfold.engine.fitted import Coefficients
from outfold.final.contrasts import ModelAtBase, model_base, read_base
from outfold.final.effect_inputs import MOST_TERMS_KEPT, EffectInputs
from outfold.final.predicting import PredictingModel
from outfold.final.profiles import ONLY_FOR_PLOTS, effects_frame
from outfold.final.rating_bands import Simplification
from outfold.final.rating_lookup import TariffFit
from outfold.final.rating_table import RatingTable, no_rating_table, rating_table
from outfold.final.training_rows import TrainingSet
from outfold.learners.external.inputs import STAND_IN
from outfold.learners.fixed import FixedFit
from outfold.models.given import IS_GIVEN
from outfold.solvers.objective import RATIO_LINKS
from outfold.summary.coefficients import CoefficientListing
from outfold.summary.schema import Summary
from outfold.terms.term import Term

_MOST_CHOICES_SHOWN = 24  # Keeps them to about one screen.

_ERRORS = ("se", "lower", "upper")
_MOST_LEVELS_PRINTED = 24  # A term with more gets one line, so that it does not hide the others.


class Intervals(NamedTuple):
    """A model's coefficients as its study lists them, with intervals at a ``level``."""

    listing: CoefficientListing
    level: float

    @classmethod
    def recorded(cls, summary: Summary, name: str) -> "Intervals":
        """Return those that a summary holds for one model."""
        if (interval := summary["interval"]) is None:
            return cls.lacking("the study was run without them")
        model = next(model for model in summary["models"] if model["name"] == name)
        listing = CoefficientListing(model["coefficients"], model["reasons"])
        return cls(listing, interval["level"])

    @classmethod
    def lacking(cls, reason: str) -> "Intervals":
        """Return no intervals, and why."""
        return cls(CoefficientListing([], {"se": reason}), np.nan)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedModel(PredictingModel):
    """A model fitted to all ``rows``. ``text`` is the model as it could be typed."""

    text: str
    rows: int
    choices: Choices
    """What the model selected, banded or tuned."""
    kind: FrameKind = "polars"
    response: str | None = None
    """The column that it was fitted to predict, if that is known."""
    row_sketch: str | None = None
    """A short text by which it knows its training rows again, unless those were partitioned."""
    effect_inputs: EffectInputs | None = None
    """What its effects and rating table need, if that has been gathered."""
    training: TrainingSet | None = None
    """The rows from which to gather it, while they are at hand."""
    intervals: Intervals | Callable[[], Intervals] | None = None
    """Those of its coefficients, or how to find them. A saved run holds them in its summary."""

    def __repr__(self) -> str:
        return blocks_text(self._blocks())

    def _repr_html_(self) -> str:
        return blocks_html(self._blocks())

    def _blocks(self) -> Iterator[Block]:
        per = "" if self.exposure is None else f", per unit of {self.exposure}"
        text = "" if self.text == self.name else f"{shorten(self.text, 2_000)}. "
        about = f"{text}Fitted to {counted(self.rows, 'row')}{per}."
        about = " ".join([about, *self.horizon_notes])
        yield Block(f"Fitted model {self.name}", about, items=self.choice_lines())
        if (coefficients := self.fitted.coefficients()) is not None:
            summands = () if isinstance(self.additive, Unavailable) else self.additive.summands
            offsets = [summand.label for summand in summands if not isinstance(summand.term, Term)]
            is_cox = self.horizon is not None and self.fitted.at_horizon(self.horizon) is not None
            yield terms_block(coefficients, self._intervals, offsets, is_survival=is_cox)
        table = "" if isinstance(self.additive, Unavailable) else " and .rating_table()"
        if self.additive != IS_GIVEN:
            yield Block("", f"For each predictor on its own scale, see .effects{table}.")

    def choice_lines(self) -> list[str]:
        """Return the first ``choices``, each in a few words."""
        shown = list(self.choices.items())[:_MOST_CHOICES_SHOWN]
        return [f"{key}: {shorten(_in_brief(choice), 200)}" for key, choice in shown]

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without any training row, but with the totals that effects need."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        state |= {"training": None, "intervals": self._intervals}
        if "effects_frame" in vars(self):
            state["effects_frame"] = self.effects_frame
        if isinstance(self.additive, Additive) and len(self.additive.active) <= MOST_TERMS_KEPT:
            with suppress(OutfoldError):
                state["effect_inputs"] = self.gathered
        return state

    @cached_property
    def _intervals(self) -> Intervals:
        if self.intervals is None or self.fitted.coefficients() is None:
            return Intervals.lacking("they were not kept with this model")
        try:
            return self.intervals() if callable(self.intervals) else self.intervals
        except DataError:
            return Intervals.lacking("the data has changed since the model was fitted")

    @cached_property
    def additive(self) -> Additive | Unavailable:
        """The fit as a sum of terms, or why it is none."""
        finished = self.fitted.fitted if isinstance(self.fitted, FixedFit) else self.fitted
        if isinstance(finished, TariffFit):
            return Unavailable("it was read from one, which is the file to use")
        if isinstance(additive := self.fitted.as_additive(), Unavailable):
            return additive
        return replace(additive, filled=self._filled_numbers)

    @cached_property
    def gathered(self) -> EffectInputs:
        """What the effects of a sum of terms need: kept, or else gathered from the rows."""
        assert isinstance(self.additive, Additive)
        return self.effect_inputs or self._training().effect_inputs(self.fitted, self.additive)

    def _training(self) -> TrainingSet:
        if self.training is None:
            raise ModelError(
                f"This needs the training rows of {self.name!r}, which a saved or pickled model "
                f"does not keep. Only an additive model of up to {MOST_TERMS_KEPT} terms works "
                "without them. See the run's exhibit 'effects', or run the study in memory and "
                "call result.refit."
            )
        return self.training

    @cached_property
    def effects_frame(self) -> pl.DataFrame:
        """``effects``, as a polars frame."""
        if isinstance(self.additive, Additive):
            return effects_frame(self.additive, self.gathered)
        why = None
        if self.additive == IS_GIVEN:
            why = IS_GIVEN.reason
        elif STAND_IN in self.inputs:
            why = "it was fitted to a matrix whose columns have no names"
        elif self.fitted.needs_time_order and self._training().has_time:
            why = "it forecasts from rows in time order, so they cannot be varied one by one"
        if why is not None:
            raise ModelError(f"The model {self.name!r} has no effects: {why}.")
        return self._training().dependence(self.fitted, list(self.inputs))

    @property
    def effects(self) -> Any:
        """A frame of how the prediction moves along each column, with the others at their base.

        It has intervals, exposure, the actual experience and each fold's fit. For a model that is
        no sum of terms, it is the partial dependence on the predictors that matter most.
        """
        return export_frame(self.effects_frame.drop(ONLY_FOR_PLOTS, strict=False), self.kind)

    def rating_table(
        self,
        base: Mapping[str, Any] | None = None,
        bands: Mapping[Any, int] | None = None,
        round: float | None = None,
    ) -> RatingTable:
        """Return the model as a base rate and a table for each term.

        Args:
            base: Some columns' base levels. Those of the others are their heaviest.
            bands: How many bands a column's curve gets, or zones a surface, as in ``{"age": 8}``.
            round: The step to round each line to, such as 0.01.

        Raises:
            OutfoldError: If the model is no sum of terms, as a booster is not.
        """
        if isinstance(model := self.additive, Unavailable):
            raise ModelError(no_rating_table(self.name, model))
        grids, inputs = self.gathered.tables.values(), list(self.inputs)
        chosen = read_base({} if base is None else base, grids, inputs)
        at_base = ModelAtBase(model, self.gathered, model_base(model, self.gathered, chosen))
        simpler = Simplification.of(at_base, bands, round)
        table = rating_table(self, at_base, simpler, self.kind, self.training)
        return replace(table, notes=[*self.horizon_notes, *table.notes])

    @property
    def horizon_notes(self) -> list[str]:
        """A sentence on the time by which it predicts a risk, if it has one."""
        if self.horizon is None:
            return []
        return [f"It predicts the risk of the event by time {self.horizon:,.12g}."]

    @property
    def coefficients(self) -> Any:
        """A frame of ``term``, ``estimate``, ``se``, ``lower`` and ``upper``, on the link scale.

        The last three are null where no interval holds, as after selection, and printing the model
        says why. It is None if the model has no coefficients.
        """
        if (coefficients := self.fitted.coefficients()) is None:
            return None
        return export_frame(coefficient_frame(coefficients, self._intervals), self.kind)

    @property
    def estimator(self) -> Any:
        """The other library's fitted object, if there is one."""
        fitted = self.fitted
        while hasattr(fitted, "fitted"):
            fitted = fitted.fitted
        return getattr(fitted, "estimator", None)


def _in_brief(choice: Any) -> str:
    if isinstance(choice, Mapping):
        return "; ".join(f"{key} {_in_brief(value)}" for key, value in choice.items())
    if isinstance(choice, list):
        return f"[{', '.join(map(_in_brief, choice[:50]))}]"
    return short_text(choice, missing="none")


def coefficient_frame(coefficients: Coefficients, intervals: Intervals) -> pl.DataFrame:
    """Return each estimated coefficient, with its standard error and interval if it has them."""
    frame = _with_errors(coefficients, intervals)
    return frame.filter(~pl.col("pinned")).select("term", "estimate", *_ERRORS)


def _with_errors(coefficients: Coefficients, intervals: Intervals) -> pl.DataFrame:
    listed = {line["term"]: line for line in intervals.listing.coefficients}
    lines: list[Any] = [listed.get(name, {}) for name in coefficients.names]
    return pl.DataFrame(
        [
            pl.Series("term", coefficients.names, pl.String),
            pl.Series("variable", [term.label for term in coefficients.terms], pl.String),
            pl.Series("level", coefficients.levels, pl.String),
            pl.Series("estimate", coefficients.values),
            *(pl.Series(key, [line.get(key) for line in lines], pl.Float64) for key in _ERRORS),
            pl.Series("pinned", coefficients.pinned),
            pl.Series("stable", coefficients.stable),
        ]
    ).filter(pl.col("estimate").is_not_nan())


class _Line(NamedTuple):
    term: str
    estimate: str
    ratio: str = ""
    interval: str = ""
    """That of the ratio, if there is one."""


def terms_block(
    coefficients: Coefficients, intervals: Intervals, others: Sequence[str], *, is_survival: bool
) -> Block:
    """Return every term of a model. The ``others`` have no coefficients, as an offset has none."""
    frame = _with_errors(coefficients, intervals)
    lines, dropped, are_ratios = list[_Line](), list[str](), coefficients.link in RATIO_LINKS
    for (term,), columns in frame.partition_by("variable", as_dict=True).items():
        if (columns["estimate"] == 0).all() and not columns["pinned"].all():
            dropped.append(term)
        else:
            lines += _lines(term, columns, are_ratios=are_ratios)
    lines += [_Line(term, "see .effects") for term in others]
    lines = list(dict.fromkeys(lines))  # A curve and its jumps are one effect, of one name.
    interval = f"{'its ' * are_ratios}{100 * intervals.level:g}% interval"
    titles = ("term", "estimate", "hazard ratio" if is_survival else "exp(estimate)", interval)
    table = [
        TableColumn(title, attrgetter(field), is_text=field == "term")
        for title, field in zip(titles, _Line._fields, strict=True)
    ]
    notes = []
    if dropped:
        notes.append(f"{counted(len(dropped), 'term')} shrunk to zero: {list_some(dropped)}.")
    if reason := intervals.listing.reasons.get("se"):
        lack = "Some intervals are missing" if frame["se"].count() else "There are no intervals"
        notes.append(f"{lack}: {reason}.")
    title = "Coefficients" if is_survival else f"Coefficients ({coefficients.link} link)"
    return Block(title, table=ReportTable(lines, table) if lines else None, items=notes)


def _lines(term: str, columns: pl.DataFrame, *, are_ratios: bool) -> Iterator[_Line]:
    """Return a line for each of a term's coefficients, or one for a curve or a long factor."""
    if columns["level"].count() == 0 and columns.height > 1 and not columns["stable"].any():
        yield _Line(term, "see .effects")
        return
    if columns["level"].n_unique() > _MOST_LEVELS_PRINTED:
        yield _Line(term, counted(columns["level"].n_unique(), "level"))
        return
    for column in columns.sort("pinned", descending=True, maintain_order=True).to_dicts():
        if column["pinned"]:
            yield _Line(column["term"], "aliased" if column["level"] is None else "reference")
            continue
        estimate, lower, upper = column["estimate"], column["lower"], column["upper"]
        ratio = _exponential(estimate) if are_ratios else ""
        interval = span(lower, upper, _exponential if are_ratios else significant)
        yield _Line(column["term"], significant(estimate), ratio, interval)


def _exponential(value: float) -> str:
    with np.errstate(over="ignore"):
        return significant(float(np.exp(value)))
