"""Finished models as candidates. They predict as they always have, and are never refitted."""

import os
import pkgutil
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from outfold.base.errors import ModelError, shorten
from outfold.data.columns import level_label
from outfold.data.names import quote_name
from outfold.data.new_rows import NewRows
from outfold.data.table import Table
from outfold.engine.learner import Learner
from outfold.learners.external.inputs import STAND_IN
from outfold.learners.fixed import UNUSUAL_EXPOSURE, FixedFit, FixedLearner
from outfold.models.context import Context
from outfold.models.lags import Lag
from outfold.models.model import Model
from outfold.options.reading import ReadOptions
from outfold.options.study import FilePath
from outfold.terms.nodes import Text

if TYPE_CHECKING:
    from outfold import FittedModel

# Opening a run or a tariff needs packages that import this one, so they are found by name.
_LOAD_MODEL = "outfold.api.saved_runs:load_model"
_TARIFF_READING = "outfold.storage.tariff_reading"


@dataclass(eq=False, repr=False)
class FixedModel(Model):
    """A model that was finished before the study began. Subclasses only say how to ``load`` it."""

    _loaded: dict[str, Any] = field(default_factory=dict, init=False)
    """The finished model under its text, shared among the copies that one study makes."""

    @abstractmethod
    def load(self) -> "FittedModel":
        """Return the finished model, from wherever it is kept."""

    @property
    def finished(self) -> "FittedModel":
        """The finished model, loaded once."""
        if (text := repr(self)) not in self._loaded:
            self._loaded[text] = self.load()
        model: FittedModel = self._loaded[text]
        return model

    def detached(self) -> Self:
        # The user's own object is never the one that loads, so each study reads the file afresh.
        model = self.replace()
        model._loaded = dict(self._loaded)
        return model

    def trained_responses(self) -> Sequence[str]:
        return [] if (response := self.finished.response) is None else [response]

    def classifies(self) -> bool:
        return len(self.finished.classes) > 0

    def build(self, context: Context) -> Learner:
        model = self.finished
        if STAND_IN in model.inputs:
            raise ModelError(
                f"The model {model.name!r} was fitted to a matrix whose columns have no names. "
                "Score its predictions with given() instead."
            )
        _require_same_roles(model, context)
        if model.horizon and context.horizon and model.horizon != context.horizon:
            model = model.at_horizon(context.horizon)
        rows = _as_new_rows(context.table)
        model.require_columns(rows)
        lags = {
            lag.label: Lag(context.names.resolve(lag.column), lag.periods)
            for lag in (() if model.timeline is None else model.timeline.lags)
        }
        plain = {name: column for name, column in model.inputs.items() if name not in lags}
        notes = [("file", note) for note in (*model.fitted.file_notes, *rows.read(plain)[1])]
        if (exposure := context.roles.exposure) is not None:
            values = context.table.column(exposure).cast(pl.Float64, strict=False)
            notes += [(UNUSUAL_EXPOSURE, note) for note in model.exposure_notes(values.to_numpy())]
        columns = {name: context.names.resolve(name) for name in plain}
        columns |= {name: lag.label for name, lag in lags.items()}
        if context.roles.response in columns.values():
            raise ModelError(
                f"The model {model.name!r} reads {context.roles.response!r}, so cannot predict it. "
                "Name another response."
            )
        trained_response = model.response and context.names.find(model.response)
        if trained_response and trained_response != context.roles.response:
            scored = f"is scored on {context.roles.response!r}"
            notes.append(("file", f"It was fitted to {model.response!r}, and {scored}."))
        labels = model.classes.tolist()
        return FixedLearner(
            FixedFit(model.fitted, model.inputs, columns),
            context.roles.response,
            tuple(
                level_label(label if isinstance(label, str) else label * 1.0) for label in labels
            ),
            model.rows,
            model.row_sketch,
            tuple((lag.column, lag.periods) for lag in lags.values()),
            tuple(notes),
        )


def finished_models(models: Iterable[Model]) -> Iterator["FittedModel"]:
    """Yield every finished model that the models are, or wrap."""
    for model in models:
        if isinstance(model, FixedModel):
            yield model.finished
        yield from finished_models(part for part in model.parts if isinstance(part, Model))


def _require_same_roles(model: "FittedModel", context: Context) -> None:
    """Refuse a study in which the model's predictions or its lags would mean something else."""
    roles, name = context.roles, repr(shorten(model.name))
    if model.exposure is not None and roles.exposure is None:
        raise ModelError(
            f"The model {name} predicts per unit of {model.exposure!r}. Name that column with "
            "--exposure, and give its --family."
        )
    if model.exposure is None and roles.exposure and not context.exposure_counts_claims:
        raise ModelError(
            f"The model {name} was fitted without an exposure, so it predicts no rate per unit of "
            f"{roles.exposure!r}. Remove --exposure."
        )
    if model.timeline is None:
        return
    for role in ("time", "group"):
        if (column := getattr(model.timeline.roles, role)) and getattr(roles, role) is None:
            raise ModelError(f"The model {name} has lags. Add --{role} {quote_name(column)}.")


def with_remembered_lags(table: Table, models: Iterable[Model]) -> Table:
    """Return a study's table, with its first lags filled from finished models' last periods."""
    for model in finished_models(models):
        if (timeline := model.timeline) is not None:
            remembered = timeline.lagged(_as_new_rows(table)).values
            filled = {
                label: table.column(label).fill_null(values.cast(table.frame.schema[label]))
                for label, values in remembered.items()
                if label in table.frame.columns
            }
            table = table.with_columns(filled)
    return table


def _as_new_rows(table: Table) -> NewRows:
    return NewRows("The data", table, None, (), ReadOptions())


@dataclass(eq=False, repr=False)
class Saved(FixedModel):
    """A finished model as a candidate. It is never refitted.

    Args:
        run: The folder of a saved run, or a ``FittedModel``.
        model: Which of the run's models (default: the best).
        data: The run's own data, if that has moved and the run does not hold the model's fit.
    """

    word = "saved"
    example = "'run', model=gam"
    column_settings = ("run", "model", "data")

    run: "FilePath | FittedModel"
    model: str | None = None
    data: Any = None

    def detached(self) -> Self:
        paths = {
            name: os.fspath(value)
            for name, value in self.settings.items()
            if isinstance(value, os.PathLike)
        }
        return super().detached().replace(**paths)

    def arguments(self) -> list[str]:
        def spelt(value: Any) -> str:
            if isinstance(value, str | os.PathLike):
                return str(Text(os.fspath(value)))
            return f"<{getattr(value, 'text', 'a table')}>"

        given = {name: value for name, value in self.settings.items() if value is not None}
        return [spelt(self.run), *(f"{name}={spelt(given[name])}" for name in list(given)[1:])]

    def load(self) -> "FittedModel":
        model: FittedModel = pkgutil.resolve_name(_LOAD_MODEL)(self.run, self.model, self.data)
        return model


@dataclass(eq=False, repr=False)
class Tariff(FixedModel):
    """A rating table as a candidate.

    Args:
        file: A workbook or CSV that ``outfold tariff`` wrote. It may have been edited since.
        encoding: That of a CSV which is not UTF-8, such as ``"cp1252"``.
    """

    word = "tariff"
    example = "'rates.xlsx'"
    column_settings = ("file", "encoding")

    file: FilePath
    encoding: str | None = None

    def detached(self) -> Self:
        if not isinstance(self.file, str | os.PathLike):
            raise ModelError(
                f"tariff() takes a file, not {type(self.file).__name__}. Write one with outfold "
                "tariff RUN --out rates.xlsx."
            )
        return super().detached().replace(file=os.fspath(self.file))

    def arguments(self) -> list[str]:
        encoding = [] if self.encoding is None else [f"encoding={Text(str(self.encoding))}"]
        return [str(Text(str(self.file))), *encoding]

    def load(self) -> "FittedModel":
        model: FittedModel = pkgutil.resolve_name(f"{_TARIFF_READING}:read_tariff")(
            self.file, self.encoding
        )
        return model

    def _fitted(self) -> "FittedModel":
        """Return the table as its file now is, since ``predict`` needs no ``fit`` first."""
        return self.fitted_ if hasattr(self, "fitted_") else self.load()

    def _predictions(self, X: Any) -> Any:
        """Return prices, with the warnings on the training range that a search would not want."""
        return self._fitted().predict(X)

    def build(self, context: Context) -> Learner:
        model = self.finished
        if not all(map(context.names.find, model.inputs)):
            model = pkgutil.resolve_name(f"{_TARIFF_READING}:without_unused_inputs")(model)
        return Saved(model).build(context)
