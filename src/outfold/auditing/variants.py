"""The arguments of a study, and running variants of them to compare their errors."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from outfold.auditing.schema import Cost, Fix
from outfold.base.arrays import Integers, Mask, Vector, totals_by
from outfold.base.errors import FitError, OutfoldError, SplitError
from outfold.data.dataset import Dataset
from outfold.data.frames import load_table
from outfold.data.names import Names
from outfold.engine.learner import Learner, Setting
from outfold.engine.rows import MemoryRows
from outfold.engine.run import Engine
from outfold.folds.folds import Folds
from outfold.folds.scheme import Scheme
from outfold.metrics.loss import held_out
from outfold.metrics.metric import Forecast, Metric, Observed
from outfold.models.model import Model
from outfold.models.reading import read_models
from outfold.models.spelling import read_scheme
from outfold.options.study import Options, spell_command
from outfold.study.plan import Study, plan_study
from outfold.study.running import check_inference
from outfold.summary.schema import finite

OUTPUTS = ("out", "report", "predictions")

# The most rows fitted: by models whose folds cost about one fit, and by the others.
MOST_ROWS_WITH_SHORTCUTS, MOST_ROWS = 1_000_000, 50_000

_FEWEST_KEYS = 1_000
_MATERIAL_SHARE, _MATERIAL_Z = 0.03, 2


@dataclass(frozen=True, eq=False)
class StudyArguments:
    """What ``cross_validate`` would be given. ``loaded`` spares each variant reading the file."""

    models: Any
    data: Any
    y: Any
    keywords: Mapping[str, Any]
    loaded: Any
    changed: frozenset[str] = field(default_factory=frozenset)
    """The keywords that differ from the user's, and ``models`` if they do."""

    @classmethod
    def of(cls, models: Any, data: Any, y: Any, keywords: Mapping[str, Any]) -> "StudyArguments":
        """Return the user's own request."""
        given = {name: value for name, value in keywords.items() if value is not None}
        reading = Options.of(given).reading
        if hasattr(given.get("folds"), "__next__"):  # Every variant needs the splits again.
            given["folds"] = list(given["folds"])
        return cls(models, data, y, given, load_table(data, reading) if _is_path(data) else data)

    @cached_property
    def study(self) -> Study:
        """The planned study, which writes nothing."""
        kept = {name: value for name, value in self.keywords.items() if name not in OUTPUTS}
        study = plan_study(self.models, self.loaded, self.y, Options.of(kept))
        check_inference(study)
        return study

    def runs(self) -> bool:
        """Return whether the study can be planned and its folds made."""
        try:
            return self.study.folds.count > 0
        except OutfoldError:
            return False

    def with_keywords(self, **changes: Any) -> "StudyArguments":
        """Return the request with other options. None removes one."""
        keywords = {k: v for k, v in {**self.keywords, **changes}.items() if v is not None}
        changed = {k for k, v in changes.items() if v is not None or k in self.keywords}
        return replace(self, keywords=keywords, changed=self.changed | changed)

    def with_models(self, models: Mapping[str, Model]) -> "StudyArguments":
        """Return the request with other models, unless they are the same."""
        before = self.study.models
        if [*map(repr, models.values())] == [*map(repr, before.values())]:
            return self
        request = replace(self, models=dict(models), changed=self.changed | {"models"})
        lost = self.keywords.get("baseline") in before.keys() - models.keys()
        return request.with_keywords(baseline=None) if lost else request

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for ``cross_validate``."""
        return {"models": self.models, "data": self.data, "y": self.y, **self.keywords}

    def fix(self, purpose: str) -> Fix:
        """Return the request, spelt out."""
        changed = sorted(self.changed - {"models"})
        models = {name: repr(model) for name, model in self.study.models.items()}
        return {
            "purpose": purpose,
            "command": self._command(),
            "python": self._python(purpose),
            "keywords": {
                name: None if name not in self.keywords else _described(self.keywords[name])
                for name in changed
            },
            "models": models if "models" in self.changed else None,
        }

    def _command(self) -> str | None:
        options = ({} if self.y is None else {"response": _literal(self.y)}) | self._literals
        if not _is_path(self.data) or None in options.values() or self._texts is None:
            return None
        return spell_command(os.fspath(self.data), options, self._texts)

    def _python(self, purpose: str) -> str:
        """Return the call, in which a variable stands for each of the user's own objects."""
        objects = {name for name, value in self._literals.items() if value is None}
        if self._texts is None:
            objects.add("models")
        if self.changed & objects:
            return f"outfold.cross_validate(**audit.arguments({purpose!r}))"
        arguments = [
            "models" if self._texts is None else repr(self._texts),
            repr(os.fspath(self.data)) if _is_path(self.data) else "data",
        ]
        if self.y is not None:
            arguments.append(repr(self.y) if isinstance(self.y, str) else "y")
        for name, value in self._literals.items():
            arguments.append(f"{name}={name if name in objects else repr(value)}")
        return f"outfold.cross_validate({', '.join(arguments)})"

    @cached_property
    def _literals(self) -> dict[str, Any]:
        """Each keyword's value as it can be typed, or None."""
        values = {name: _literal(value) for name, value in self.keywords.items()}
        # An unnamed model is known by its text, which a correction changes.
        if "baseline" in values and "models" in self.changed and self._texts:
            renamed = zip(self.study.models, read_models(self._texts, self._names), strict=True)
            parent = self.study.candidates[self.study.place_of(values["baseline"])].parent
            values["baseline"] = values["baseline"].replace(parent, dict(renamed)[parent], 1)
        return values

    @cached_property
    def _names(self) -> Names:
        return Names(self.study.table.frame.columns)

    @cached_property
    def _texts(self) -> list[str] | None:
        """The models as text that reads back as the same models, if there is such text."""
        given = [self.models] if isinstance(self.models, str) else self.models
        if isinstance(given, list | tuple) and all(isinstance(text, str) for text in given):
            return list(given)
        models = self.study.models
        named = given if isinstance(given, Mapping) else {}
        texts = []
        for name, model in models.items():
            text = named[name] if isinstance(named.get(name), str) else repr(model)
            texts.append(text if {"~", "(", ":", "`"}.intersection(name) else f"{name}: {text}")
        try:
            again = read_models(texts, self._names)
        except OutfoldError:
            return None
        return texts if len(again) == len(models) else None


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _described(value: Any) -> Any:
    literal = _literal(value)
    return "<values>" if literal is None else literal


def _literal(value: Any) -> Any:
    """Return an option's value as plain text or numbers, or None if it is an object."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Scheme):
        try:
            return str(value) if read_scheme(str(value)) == value else None
        except OutfoldError:
            return None
    if isinstance(value, list | tuple):
        return list(value) if len(value) < 20 and all(isinstance(v, str) for v in value) else None
    return value if isinstance(value, str | int | float) else None


@dataclass(frozen=True, eq=False)
class Losses:
    """Each input row's weight over all its splits, and each model's weighted loss on it.

    Where the ``metric`` is no mean over rows, those are its linear stand-ins. Errors themselves
    come from the ``forecasts`` of the entries, whose input ``rows`` are given.
    """

    weight: Vector
    by_model: dict[str, Vector]
    failures: dict[str, str]
    metric: Metric
    observed: Observed
    rows: Integers
    forecasts: dict[str, Forecast]

    def error(self, name: str, among: Mask | None = None) -> float | None:
        """Return a model's error, on some input rows or on all that were scored."""
        if name not in self.forecasts:
            return None
        observed, forecast = self.observed, self.forecasts[name]
        if among is not None and not among[self.rows].all():
            kept = np.flatnonzero(among[self.rows])
            weight = None if observed.weight is None else observed.weight[kept]
            labels = None if observed.labels is None else observed.labels[kept]
            observed = Observed(observed.values[kept], weight, labels, observed.count)
            forecast = forecast.take(kept)
        with np.errstate(all="ignore"):
            return finite(self.metric.finish(self.metric.of(observed, forecast)))


@dataclass(frozen=True)
class Comparison:
    """Each model's cost, and whether any is both large and beyond noise."""

    costs: list[Cost]
    material: bool


@dataclass(eq=False)
class VariantRunner:
    """Measures variants of ``study``. ``sampled`` tells afterwards whether it took a sample."""

    study: Study
    engine: Engine
    sampled: bool = False
    _runs: dict[tuple[Study, tuple[str, ...]], Losses] = field(default_factory=dict)

    @property
    def most_rows(self) -> int:
        """The size of any sample."""
        quick = self.study.setting.method != "refit"
        quick &= all(
            learner.has_fast_route or not learner.formulas[0].terms
            for learner in self.study.learners
        )
        return MOST_ROWS_WITH_SHORTCUTS if quick else MOST_ROWS

    def rows_of(self, study: Study, together: Sequence[str] = ()) -> tuple[Dataset, Folds]:
        """Return the rows to fit and their folds. A sample keeps rows equal in ``together``."""
        if (share := self.most_rows / len(self.study.data)) >= 1:
            return study.data, study.folds
        frame, group = self.study.table.frame, self.study.data.roles.group
        draws = np.random.default_rng(0).random(frame.height)
        if names := list(together or filter(None, [group])):
            hashes = frame[names].hash_rows()
            draws = hashes.to_numpy() / 2.0**64 if hashes.n_unique() >= _FEWEST_KEYS else draws
        data = study.data.take(np.flatnonzero(draws[study.data.features.rows] < share))
        try:
            folds = study.scheme.realise(data, study.options.seed)
        except SplitError:
            return study.data, study.folds
        self.sampled = True
        return data, folds

    def losses(self, study: Study, together: Sequence[str] = ()) -> Losses:
        """Return the study's held-out losses."""
        key = study, tuple(together) if len(self.study.data) > self.most_rows else ()
        if key not in self._runs:
            learners = {candidate.name: candidate.learner for candidate in study.candidates}
            self._runs[key] = self.run(learners, *self.rows_of(study, together), study.setting)
        return self._runs[key]

    def run(
        self, learners: dict[str, Learner], data: Dataset, folds: Folds, setting: Setting
    ) -> Losses:
        """Return the held-out losses of any models."""
        outcomes = self.engine.run(
            list(learners.values()),
            MemoryRows(data),
            folds,
            replace(setting, metrics=()),
            "predictions",
        )
        observed, loss, size = held_out(data, folds), setting.loss, self.study.table.frame.height
        rows, by_model, failures = data.features.rows[folds.entry_rows], {}, {}
        forecasts = {}
        for name, outcome in zip(learners, outcomes, strict=True):
            if outcome.failures:
                failures[name] = next(iter(outcome.failures.values()))
                continue
            forecasts[name] = outcome.forecast
            with np.errstate(all="ignore"):
                pooled = loss.sums(observed, outcome.forecast).sum(axis=0)
                weighted = observed.weighted(loss.pseudo_losses(observed, outcome.forecast, pooled))
            by_model[name] = totals_by(rows, weighted, size)
        weight = totals_by(rows, observed.weighted(np.ones(len(rows))), size)
        return Losses(weight, by_model, failures, loss, observed, rows, forecasts)

    def require_a_fit(self) -> None:
        """Refuse, as ``compare`` does, a study in which every model failed."""
        for (study, _), losses in self._runs.items():
            if study is self.study and not losses.by_model:
                name, cause = next(iter(losses.failures.items()))
                raise FitError(f"No model could be fitted. {name!r} failed: {cause}")

    def compare(self, leaky: Study, honest: Study, together: Sequence[str] = ()) -> Comparison:
        """Return each model's error in both studies, on the rows that both score."""
        before, after = self.losses(leaky, together), self.losses(honest, together)
        common = (before.weight > 0) & (after.weight > 0)
        fewest = min(np.count_nonzero(losses.weight) for losses in (before, after))
        # Two holdouts may share next to nothing.
        rows = common if common.sum() >= min(fewest / 2, 500) else None
        count = int(np.count_nonzero(after.weight if rows is None else rows))
        costs: list[Cost] = [
            {
                "name": candidate.name,
                "leaky_cv": before.error(candidate.name, rows),
                "honest_cv": after.error(candidate.name, rows),
                "rows": count,
            }
            for candidate in leaky.candidates
        ]
        return Comparison(costs, any(_is_material(cost, before, after, common) for cost in costs))


def _is_material(cost: Cost, before: Losses, after: Losses, rows: Mask) -> bool:
    leaky, honest = cost["leaky_cv"], cost["honest_cv"]
    if leaky is None or honest is None:
        return leaky is not None and cost["name"] in after.by_model  # The error became infinite.
    rise, size = honest - leaky, abs(honest)
    if after.metric.higher_is_better:  # A score's size is what it has gained, or has left to gain.
        rise, size = -rise, min(size, abs(1 - honest))
    if rise <= _MATERIAL_SHARE * size:
        return False
    weight = after.weight[rows]
    gaps = after.by_model[cost["name"]][rows]
    gaps = gaps - before.by_model[cost["name"]][rows] * weight / before.weight[rows]
    with np.errstate(all="ignore"):
        noise = np.sqrt(np.square(gaps - weight * gaps.sum() / weight.sum()).sum())
    return bool(gaps.sum() > _MATERIAL_Z * noise)
