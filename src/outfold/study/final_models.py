"""Each candidate of a finished study as its final model, with the evidence for its effects."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

import polars as pl

from outfold.effects.additive import Additive, part_covariances
from outfold.effects.evidence import (
    MOST_PROFILES_SHOWN,
    MOST_TERMS_KEPT,
    Evidence,
    Subject,
    gather,
    profiles_of,
)
from outfold.effects.profiles import effects_frame
from outfold.effects.survey import Survey
from outfold.engine.fitted import Fitted
from outfold.engine.refit import describe_error
from outfold.errors import FitError, ModelError, OutfoldError
from outfold.solvers.covariance import Covariance
from outfold.study.assembly import Assembly
from outfold.study.final import FittedModel
from outfold.study.plan import Study
from outfold.study.scored import Scored
from outfold.warned import caught_warnings

MOST_FOLDS_SHOWN = 20


class FinalModels:
    """The final models of a study whose rows can still be reached."""

    def __init__(self, scored: Scored) -> None:
        self._scored, self.study = scored, scored.study
        self._fits = scored.final_fits
        self._assemblies: dict[Study, Assembly] = {}
        self._index = {one.name: at for at, one in enumerate(scored.study.candidates)}
        self._models: dict[str, FittedModel] = {}
        self._evidence: dict[str, Evidence] = {}

    def is_data(self, name: str) -> bool:
        """Return whether the model's final fit can be had, as data."""
        return self._fits.fit(self._index[name]) is not None

    def failure(self, name: str) -> str | None:
        """Return why the model could not be fitted to all rows, if it could not."""
        outcome = self._scored.outcomes[self._index[name]]
        if cause := outcome.failures.get(outcome.whole):
            return f"{name!r} could not be fitted to all rows. {cause}"
        return self._fits.failure(self._index[name])

    def model(self, name: str) -> FittedModel:
        """Return the final fit if it is kept, and otherwise the same fit made again."""
        index, assembly = self._index[name], self._assembly(name)
        position = self._fits.study_of(index).place_of(name)
        if (fitted := self._fits.fit(index)) is None:
            if not self.study.rows.in_memory:
                raise FitError(str(self.failure(name)))
            return assembly.refit(position)
        if name not in self._models:
            covariances = cache(partial(self._covariances, index, fitted))
            self._models[name] = assembly.model(position, fitted, covariances, self._folds(index))
        return replace(self._models[name], evidence=self._evidence.get(name))

    def _assembly(self, name: str) -> Assembly:
        """Return the assembly of a model's final rows. Models of the same rows share one."""
        study = self._fits.study_of(self._index[name])
        if study not in self._assemblies:
            self._assemblies[study] = Assembly(study)
        return self._assemblies[study]

    def _folds(self, index: int) -> tuple[Fitted, ...]:
        """Return the first folds' fits, to show how the model's effects vary."""
        kept = self._scored.outcomes[index].fitted
        count = min(self.study.folds.count // self.study.folds.repeats, MOST_FOLDS_SHOWN)
        return tuple(kept[split] for split in range(count) if split in kept)

    def _covariances(self, index: int, fitted: Fitted) -> Sequence[Covariance | str]:
        coefficients = fitted.coefficients()
        if coefficients is None or coefficients.part_widths:
            return part_covariances(fitted, self._fits.study_of(index).rows)
        return [self._fits.covariance(index)]

    def standing_alone(self, names: Sequence[str], leading: Iterable[str]) -> list[FittedModel]:
        """Return those of the models that are data, in a form that needs no rows.

        Only the ``leading`` ones have their intervals and experience.
        """
        models = [self.model(name) for name in names if self.is_data(name)]
        full, subjects = set(leading), defaultdict[Survey, dict[str, Subject]](dict)
        for model in models:
            additive = model.additive
            if isinstance(additive, Additive) and len(additive.active) <= MOST_TERMS_KEPT:
                bare = Subject(model.fitted, additive)
                survey = self._assembly(model.name).survey
                subjects[survey][model.name] = _subject(model) if model.name in full else bare
        found: dict[str, Evidence] = {}
        for survey, on_its_rows in subjects.items():
            found |= self._gather(survey, on_its_rows)
        return [replace(one, evidence=found.get(one.name), training=None) for one in models]

    def _gather(self, survey: Survey, subjects: dict[str, Subject]) -> dict[str, Evidence]:
        """Return the evidence on each subject that can be tabulated, and keep any that is full."""
        new = {name: one for name, one in subjects.items() if name not in self._evidence}
        try:
            found = gather(survey, [*new.values()], self.study.options.level)
        except OutfoldError:
            alone = (self._gather(survey, {name: one}) for name, one in new.items() if len(new) > 1)
            return self._evidence | {name: one for each in alone for name, one in each.items()}
        gathered = dict(zip(new, found, strict=True))
        self._evidence |= {name: gathered[name] for name in new if new[name].covariances}
        return self._evidence | gathered

    def effects(self, name: str) -> pl.DataFrame | str:
        """Return a model's effects, or of very many the largest; or else why it has none."""
        try:
            with caught_warnings():  # The study's notes have them already.
                return self._effects(self.model(name))
        except Exception as error:  # Another library's model may raise anything on unusual rows.
            if self.is_data(name) and not isinstance(error, OutfoldError):
                raise
            if isinstance(error, ModelError):
                return str(error)
            return f"The effects of {name!r} could not be found. {describe_error(error)}"

    def _effects(self, model: FittedModel) -> pl.DataFrame:
        if not isinstance(additive := model.additive, Additive):
            return model.effects_frame
        survey, level = self._assembly(model.name).survey, self.study.options.level
        if len(profiles_of(additive)) > MOST_PROFILES_SHOWN:
            (evidence,) = gather(survey, [_subject(model)], level, MOST_PROFILES_SHOWN)
            return effects_frame(additive, evidence)
        self._evidence[model.name] = model.gathered
        return model.effects_frame


def _subject(model: FittedModel) -> Subject:
    assert model.training is not None
    assert isinstance(model.additive, Additive)
    return model.training.subject(model.fitted, model.additive)
