"""Running variants of a study, to compare their errors."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from outfold.auditing.schema import Cost
from outfold.base.arrays import Integers, Mask, Vector, totals_by
from outfold.base.errors import FitError, SplitError
from outfold.data.dataset import Dataset
from outfold.engine.learner import Learner, Setting
from outfold.engine.rows import MemoryRows
from outfold.engine.run import Engine
from outfold.folds.folds import Folds
from outfold.metrics.metric import Forecast, Metric, Observed
from outfold.study.study import Study
from outfold.summary.schema import finite

# The most rows fitted: by models whose folds cost about one fit, and by the others.
MOST_ROWS_WITH_SHORTCUTS, MOST_ROWS = 1_000_000, 50_000

_FEWEST_KEYS = 1_000  # With fewer keys than this, a sample takes single rows and not whole keys.
# A cost counts if it is this share of the error, and this many standard errors.
_MATERIAL_SHARE, _MATERIAL_Z = 0.03, 2
_ENOUGH_SHARED_ROWS = 500  # Two runs that both score so many are compared on those alone.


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
            labels = None if observed.labels is None else observed.labels[kept]
            observed = observed.take(kept, labels, observed.count)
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
            folds = study.scheme.checked_folds(data, study.options.seed)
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
        held = self.engine.hold_out(
            list(learners.values()),
            MemoryRows(data),
            folds,
            replace(setting, metrics=()),
            "predictions",
        )
        observed, loss, size = held.observed, setting.loss, self.study.table.frame.height
        rows, by_model, failures = data.features.rows[folds.entry_rows], {}, {}
        forecasts = {}
        for name, outcome in zip(learners, held.outcomes.values(), strict=True):
            if outcome.failures:
                failures[name] = next(iter(outcome.failures.values()))
                continue
            forecasts[name] = outcome.forecast
            with np.errstate(all="ignore"):
                pooled = loss.sums(observed, outcome.forecast).sum(axis=0)
                weighted = loss.weighted_losses(observed, outcome.forecast, pooled)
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
        rows = common if common.sum() >= min(fewest / 2, _ENOUGH_SHARED_ROWS) else None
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
    """Return whether a model does worse without the leak, by much and beyond noise."""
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
