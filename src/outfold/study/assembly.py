"""Fitting a study's models to all its rows, and giving each what it needs to read new ones."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from outfold.data.columns import level_label
from outfold.data.frames import name_of, require_same_index
from outfold.effects.additive import part_covariances
from outfold.effects.survey import Survey
from outfold.engine.fitted import Fitted
from outfold.engine.learner import columns_of
from outfold.errors import ModelError
from outfold.options.study import Options
from outfold.solvers.covariance import Covariance
from outfold.study.final import FittedModel
from outfold.study.final_fits import final_study, fit_to_rows
from outfold.study.model import Model
from outfold.study.notes import row_notes
from outfold.study.plan import Study, plan_study
from outfold.study.settle import select_rows
from outfold.study.training import Training, TrainingColumns, key_types


class Assembly:
    """Makes a study's fits into models that can read new rows."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.survey = Survey(study.rows, key_types(study))
        self._columns = TrainingColumns(study, self.survey)
        self._selected = None
        if study.timeline.lags:
            self._selected = select_rows(study.table, study.context.names, study.options.where)

    def refit(self, position: int) -> FittedModel:
        """Return one candidate, fitted to all the rows."""
        fitted = fit_to_rows(self._study, position)
        return self.model(position, fitted, partial(part_covariances, fitted, self._study.rows), ())

    def model(
        self,
        position: int,
        fitted: Fitted,
        covariances: Callable[[], Sequence[Covariance | str]],
        folds: tuple[Fitted, ...],
    ) -> FittedModel:
        """Return one candidate, given its fit to all the rows and any to the ``folds``."""
        study, candidate = self._study, self._study.candidates[position]
        used, link = columns_of([candidate.learner]), study.family.default_link
        return FittedModel(
            candidate.name,
            repr(candidate.variant.model),
            study.rows.size,
            fitted,
            copy.deepcopy(fitted.choices()),
            self._columns.of(used, candidate.learner.formulas),
            study.data.roles.exposure,
            _labels(study),
            study.kind,
            study.table.matrix_width,
            self._columns.exposure,
            study.options.reading.missing_value,
            study.timeline.remembering(study.table, self._selected, used),
            training=Training(
                self.survey, study.options.level, link, covariances, folds, study.table.shared
            ),
            exposure_median=self._columns.exposure_median,
        )


def refit(study: Study, position: int) -> FittedModel:
    """Return one candidate of a study, fitted to all its rows."""
    return Assembly(study).refit(position)


def _labels(study: Study) -> Any:
    """Return the classes in the response's own type."""
    kind = study.table.frame.schema[study.data.roles.response]
    labels = pl.Series(study.data.classes, dtype=pl.String)
    if kind.is_numeric() or kind == pl.Boolean:
        return labels.cast(pl.Float64).cast(kind).to_numpy()
    return labels.to_numpy()


def fit_model(model: Model, data: Any, y: Any, keywords: Mapping[str, Any]) -> FittedModel:
    """Return one model fitted to all rows of the data, warning of any rows left out."""
    options = Options.of(keywords)
    labels: dict[str, Any] = {}
    if str(options.family).lower() == "binomial" and options.exposure is None and np.ndim(y) == 1:
        y, labels = _as_labels(y, data)
    study = plan_study({"model": model}, data, y, options)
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
