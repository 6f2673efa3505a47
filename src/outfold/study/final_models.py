"""Each candidate of a finished study as its fit to all rows: the very fit that was validated."""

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
from outfold.engine.fitted import Fitted
from outfold.engine.refit import describe_error
from outfold.errors import FitError, ModelError, OutfoldError
from outfold.solvers.covariance import Covariance
from outfold.study.assembly import Assembly
from outfold.study.final import FittedModel
from outfold.study.scored import Scored
from outfold.warned import caught_warnings

MOST_FOLDS_SHOWN = 20


class FinalModels:
    """The final models of a study whose rows can still be reached."""

    def __init__(self, scored: Scored) -> None:
        self._scored, self._study = scored, scored.study
        self._assembly = Assembly(scored.study)
        self._index = {one.name: at for at, one in enumerate(scored.study.candidates)}
        self._models: dict[str, FittedModel] = {}
        self._evidence: dict[str, Evidence] = {}

    def is_data(self, name: str) -> bool:
        """Return whether the study kept the model's fit to all rows, as data."""
        return self._scored.whole_fit(self._index[name]) is not None

    def failure(self, name: str) -> str | None:
        """Return why the model could not be fitted to all rows, if it could not."""
        outcome = self._scored.outcomes[self._index[name]]
        cause = outcome.failures.get(outcome.whole)
        return cause and f"{name!r} could not be fitted to all rows. {cause}"

    def model(self, name: str) -> FittedModel:
        """Return the study's own fit if it was kept, and otherwise the same fit made again."""
        index = self._index[name]
        if (fitted := self._scored.whole_fit(index)) is None:
            if not self._study.rows.in_memory:
                raise FitError(str(self.failure(name)))
            return self._assembly.refit(index)
        if name not in self._models:
            kept = self._scored.outcomes[index].fitted
            count = min(self._study.folds.count // self._study.folds.repeats, MOST_FOLDS_SHOWN)
            folds = tuple(kept[split] for split in range(count) if split in kept)
            covariances = cache(partial(self._covariances, index, fitted))
            self._models[name] = self._assembly.model(index, fitted, covariances, folds)
        return replace(self._models[name], evidence=self._evidence.get(name))

    def _covariances(self, index: int, fitted: Fitted) -> Sequence[Covariance | str]:
        if fitted.coefficients() is None:
            return part_covariances(fitted, self._study.rows)
        return [self._scored.covariance(index)]

    def standing_alone(self, names: Sequence[str], leading: Iterable[str]) -> list[FittedModel]:
        """Return those of the models that are data, in a form that needs no rows.

        Only the ``leading`` ones have their intervals and experience.
        """
        models = [self.model(name) for name in names if self.is_data(name)]
        full, subjects = set(leading), dict[str, Subject]()
        for model in models:
            additive = model.additive
            if isinstance(additive, Additive) and len(additive.active) <= MOST_TERMS_KEPT:
                bare = Subject(model.fitted, additive)
                subjects[model.name] = _subject(model) if model.name in full else bare
        found = self._gather(subjects)
        return [replace(one, evidence=found.get(one.name), training=None) for one in models]

    def _gather(self, subjects: dict[str, Subject]) -> dict[str, Evidence]:
        """Return the evidence on each subject that can be tabulated, and keep any that is full."""
        new = {name: one for name, one in subjects.items() if name not in self._evidence}
        try:
            found = gather(self._assembly.survey, [*new.values()], self._study.options.level)
        except OutfoldError:
            alone = (self._gather({name: one}) for name, one in new.items() if len(new) > 1)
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
        survey, level = self._assembly.survey, self._study.options.level
        if len(profiles_of(additive)) > MOST_PROFILES_SHOWN:
            (evidence,) = gather(survey, [_subject(model)], level, MOST_PROFILES_SHOWN)
            return effects_frame(additive, evidence)
        self._evidence[model.name] = model.gathered
        return model.effects_frame


def _subject(model: FittedModel) -> Subject:
    assert model.training is not None
    assert isinstance(model.additive, Additive)
    return model.training.subject(model.fitted, model.additive)
