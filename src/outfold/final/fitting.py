"""Fitting a study's candidates to all its rows, and making each a model that can read new ones."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

from outfold.base.errors import FitError, ModelError, OutfoldError
from outfold.base.reasons import Failed, Unavailable
from outfold.base.threads import caught_warnings
from outfold.data.columns import level_label
from outfold.data.fingerprints import sketch_rows
from outfold.data.frames import name_of, require_same_index
from outfold.engine.additive import Additive
from outfold.engine.fitted import Fitted
from outfold.engine.learner import columns_of
from outfold.engine.refit import describe_error
from outfold.final.effect_inputs import (
    MOST_PROFILES_SHOWN,
    MOST_TERMS_KEPT,
    EffectInputs,
    ModelToTabulate,
    collinear_columns,
    gather,
    profiles_of,
)
from outfold.final.fitted_model import FittedModel, Intervals
from outfold.final.profiles import effects_frame
from outfold.final.tallies import GridTallies
from outfold.final.training_rows import TrainingColumns, TrainingSet, key_types
from outfold.learners.fixed import FixedLearner, fixed_parts, identifying_values
from outfold.models.model import Model
from outfold.solvers.solution import Covariance
from outfold.study.final_fits import final_study, fit_to_rows
from outfold.study.plan import plan_study
from outfold.study.scored import ScoredStudy
from outfold.study.settle import row_loss, select_rows
from outfold.study.spec import StudySpec
from outfold.study.study import Study
from outfold.summary.coefficients import coefficient_listings, listing_without_folds
from outfold.summary.notes import row_notes

MOST_FOLDS_SHOWN = 20  # Bounds the fits that are kept, and the lines behind each effect.


class ModelBuilder:
    """Makes a study's fits into models that can read new rows."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.tallies = GridTallies(study.rows, key_types(study))
        self._columns = TrainingColumns(study, self.tallies)
        self._sketch = cache(lambda inputs: sketch_rows(*identifying_values(study.data, inputs)))
        self._selected = None
        if study.timeline.lags:
            self._selected = select_rows(study.table, study.context.names, study.options.where)

    def refit(self, position: int) -> FittedModel:
        """Return one candidate, fitted to all the rows."""
        fitted = fit_to_rows(self._study, position)
        covariances = cache(partial(fitted.covariances, self._study.rows))
        intervals = partial(self._intervals, fitted, covariances)
        return replace(self.model(position, fitted, covariances, ()), intervals=intervals)

    def _intervals(
        self, fitted: Fitted, covariances: Callable[[], Sequence[Covariance | Unavailable]]
    ) -> Intervals:
        self._study.table.require_unchanged()
        coefficients, level = fitted.coefficients(), self._study.options.level
        assert coefficients is not None
        return Intervals(listing_without_folds(coefficients, covariances(), level), level)

    def model(
        self,
        position: int,
        fitted: Fitted,
        covariances: Callable[[], Sequence[Covariance | Unavailable]],
        folds: tuple[Fitted, ...],
    ) -> FittedModel:
        """Return one candidate, given its fit to all the rows and any to the ``folds``."""
        study, candidate = self._study, self._study.candidates[position]
        used, link = columns_of([candidate.learner]), study.family.default_link
        inputs, learner = self._columns.of(used, candidate.learner.formulas), candidate.learner
        for part in fixed_parts(learner):
            inputs |= part.inputs
        rows, sketch = study.rows.size, None
        if isinstance(learner, FixedLearner):
            rows, sketch, folds = learner.rows, learner.row_sketch, ()
        elif study.rows.in_memory:
            sketch = self._sketch(frozenset(inputs))
        return FittedModel(
            name=candidate.name,
            text=repr(candidate.variant.model),
            rows=rows,
            response=study.context.response,
            horizon=study.context.horizon,
            row_sketch=sketch,
            fitted=fitted,
            choices=copy.deepcopy(fitted.choices()),
            inputs=inputs,
            exposure=study.data.roles.exposure,
            classes=_labels(study),
            kind=study.kind,
            matrix_width=study.table.matrix_width,
            exposure_column=self._columns.exposure,
            missing_values=study.options.reading.missing_value,
            timeline=study.timeline.remembering(study.table, self._selected, used),
            training=TrainingSet(
                self.tallies,
                study.options.level,
                link,
                covariances,
                folds,
                study.table.shared,
                row_loss(study.setting.loss, study.family, study.data),
            ),
            exposure_median=self._columns.exposure_median,
        )


def refit(study: Study, position: int) -> FittedModel:
    """Return one candidate of a study, fitted to all its rows."""
    return ModelBuilder(study).refit(position)


def _labels(study: Study) -> Any:
    """Return the classes in the response's own type."""
    kind = study.table.frame.schema[study.data.roles.response]
    labels = pl.Series(study.data.classes, dtype=pl.String)
    if kind.is_numeric() or kind == pl.Boolean:
        return labels.cast(pl.Float64).cast(kind).to_numpy()
    return labels.to_numpy()


def fit_model(model: Model, data: Any, y: Any, keywords: Mapping[str, Any]) -> FittedModel:
    """Return one model fitted to all rows of the data, warning of any rows left out."""
    spec = StudySpec({"model": model}, data, y, keywords)
    options = spec.options
    labels: dict[str, Any] = {}
    if str(options.family).lower() == "binomial" and options.exposure is None and np.ndim(y) == 1:
        y, labels = _as_labels(y, data)
    study = plan_study(replace(spec, y=y))
    if len(study.candidates) > 1:
        raise ModelError("A sweep is several models. Wrap it in Tune to fit one.")
    for code, message in row_notes(study):
        if code == "rows_dropped":
            warnings.warn(message, stacklevel=3)
    fitted = refit(final_study(study, [study.candidates[0].name]), 0)
    if not labels:
        return fitted
    return replace(fitted, classes=np.array([labels[name] for name in study.data.classes]))


def _as_labels(y: Any, data: Any) -> tuple[Any, dict[str, Any]]:
    """Return whole numbers as text, since to scikit-learn they are labels; and the way back."""
    require_same_index("y", y, data)
    values = np.asarray(y)
    if values.dtype.kind not in "biuf" or not (values == np.round(values * 1.0)).all():
        return y, {}
    distinct, codes = np.unique(values, return_inverse=True)
    names = [level_label(label * 1.0) for label in distinct.tolist()]
    name = name_of(y) or ""
    if set(names) <= {"0", "1"}:
        return pl.Series(name, values), {}
    return pl.Series(names).gather(codes).alias(name), dict(zip(names, distinct, strict=True))


class FinalModels:
    """The final models of a study whose rows can still be reached."""

    def __init__(self, scored: ScoredStudy) -> None:
        self._scored, self.study = scored, scored.study
        self._fits = scored.final_fits
        self._builders: dict[Study, ModelBuilder] = {}
        self._index = {
            candidate.name: index for index, candidate in enumerate(self.study.candidates)
        }
        self._models: dict[str, FittedModel] = {}
        self._effect_inputs: dict[str, EffectInputs] = {}

    def is_data(self, name: str) -> bool:
        """Return whether the model's final fit is kept, and is of a kind that can be saved."""
        return self._fits.fit(self._index[name]) is not None

    def failure(self, name: str) -> str | None:
        """Return why the model could not be fitted to all rows, if it could not."""
        outcome = self._scored.outcomes[self._index[name]]
        if cause := outcome.failures.get(outcome.whole):
            return f"{name!r} could not be fitted to all rows. {cause}"
        return self._fits.failure(self._index[name])

    def model(self, name: str) -> FittedModel:
        """Return the final fit if it is kept, and otherwise the same fit made again."""
        index, builder = self._index[name], self._builder(name)
        position = self._fits.study_of(index).place_of(name)
        if (fitted := self._fits.fit(index)) is None:
            if not self.study.rows.can_refit:
                raise FitError(str(self.failure(name)))
            return builder.refit(position)
        if name not in self._models:
            covariances = partial(self._fits.covariances, index)
            self._models[name] = builder.model(position, fitted, covariances, self._folds(index))
        intervals = partial(self._intervals, index)
        return replace(
            self._models[name], effect_inputs=self._effect_inputs.get(name), intervals=intervals
        )

    def _intervals(self, index: int) -> Intervals:
        self.study.table.require_unchanged()
        listing = coefficient_listings(self._scored, [index])[index]
        return Intervals(listing, self.study.options.level)

    def _builder(self, name: str) -> ModelBuilder:
        """Return the builder of a model's final rows. Models of the same rows share one."""
        study = self._fits.study_of(self._index[name])
        if study not in self._builders:
            self._builders[study] = ModelBuilder(study)
        return self._builders[study]

    def _folds(self, index: int) -> tuple[Fitted, ...]:
        """Return the first folds' fits, to show how the model's effects vary."""
        kept = self._scored.outcomes[index].fitted
        count = min(self.study.folds.count // self.study.folds.repeats, MOST_FOLDS_SHOWN)
        return tuple(kept[split] for split in range(count) if split in kept)

    def standing_alone(self, names: Sequence[str], leading: Iterable[str]) -> list[FittedModel]:
        """Return those of the models that are data, in a form that needs no rows.

        Only the ``leading`` ones have their intervals and experience.
        """
        models = [self.model(name) for name in names if self.is_data(name)]
        full, subjects = set(leading), defaultdict[GridTallies, dict[str, ModelToTabulate]](dict)
        for model in models:
            additive = model.additive
            if isinstance(additive, Additive) and len(additive.active) <= MOST_TERMS_KEPT:
                bare = ModelToTabulate(model.fitted, additive)
                tallies = self._builder(model.name).tallies
                subjects[tallies][model.name] = _subject(model) if model.name in full else bare
        gathered: dict[str, EffectInputs] = {}
        for tallies, on_its_rows in subjects.items():
            gathered |= self._gather(tallies, on_its_rows)
        return [
            replace(model, effect_inputs=gathered.get(model.name), training=None, intervals=None)
            for model in models
        ]

    def _gather(
        self, tallies: GridTallies, subjects: dict[str, ModelToTabulate]
    ) -> dict[str, EffectInputs]:
        """Return the effect inputs of each model that can be tabulated. Whole ones are kept."""
        new = {
            name: subject for name, subject in subjects.items() if name not in self._effect_inputs
        }
        gathered: dict[str, EffectInputs] = {}
        try:
            together = gather(tallies, [*new.values()], self.study.options.level)
        except OutfoldError:
            if len(new) > 1:  # One model's fault must not cost the others their tables.
                for name, subject in new.items():
                    gathered |= self._gather(tallies, {name: subject})
            return self._effect_inputs | gathered
        gathered = dict(zip(new, together, strict=True))
        self._effect_inputs |= {name: gathered[name] for name in new if new[name].covariances}
        return self._effect_inputs | gathered

    def effects(self, name: str) -> pl.DataFrame | Failed:
        """Return a model's effects, or of very many the largest; or else why it has none."""
        try:
            with caught_warnings():  # The study's notes have them already.
                return self._effects(self.model(name))
        except Exception as error:  # Another library's model may raise anything on unusual rows.
            if self.is_data(name) and not isinstance(error, OutfoldError):
                raise
            if isinstance(error, ModelError):
                return Failed(str(error))
            return Failed(f"The effects of {name!r} could not be found. {describe_error(error)}")

    def collinear_columns(self, name: str) -> list[str]:
        """Return the columns of a sum of terms whose effects cannot be read one at a time."""
        if not (self.is_data(name) and isinstance(additive := self.model(name).additive, Additive)):
            return []
        return collinear_columns(additive, self._builder(name).tallies)

    def _effects(self, model: FittedModel) -> pl.DataFrame:
        if not isinstance(additive := model.additive, Additive):
            return model.effects_frame
        tallies, level = self._builder(model.name).tallies, self.study.options.level
        if len(profiles_of(additive)) > MOST_PROFILES_SHOWN:
            (effect_inputs,) = gather(tallies, [_subject(model)], level, MOST_PROFILES_SHOWN)
            return effects_frame(additive, effect_inputs)
        self._effect_inputs[model.name] = model.gathered
        return model.effects_frame


def _subject(model: FittedModel) -> ModelToTabulate:
    assert model.training is not None
    assert isinstance(model.additive, Additive)
    return model.training.subject(model.fitted, model.additive)
