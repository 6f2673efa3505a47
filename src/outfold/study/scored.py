"""A study with its outcomes, and the sums over its rows that the summary reads."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from outfold.base.arrays import Matrix, Vector, column_totals
from outfold.engine.fitted import Fitted
from outfold.engine.held_out import HeldOut
from outfold.engine.learner import columns_of
from outfold.engine.outcome import OutOfFold
from outfold.engine.predicting import Predictions, use_forecasts
from outfold.engine.scoring import Judge, is_tabled
from outfold.inference.differences import Paired
from outfold.inference.entries import (
    Entries,
    EntrySums,
    ForecastSource,
    InfluenceMeasure,
    RefitMeasure,
    UnitSums,
    block_sums,
    design_of,
    split_sums,
)
from outfold.inference.model_error import LossSums, Sampling
from outfold.inference.nested_cv import NestedSums
from outfold.inference.sums import SplitSums
from outfold.inference.time_order import ScoredTimes
from outfold.metrics.loss import Loss, Score
from outfold.metrics.metric import Metric
from outfold.metrics.ratios import ActualOverExpected
from outfold.study.final_fits import FinalFits
from outfold.study.study import Study, compares_by_coarse_folds, sampling_of

SumsT = TypeVar("SumsT")

MANY_CANDIDATES = 3  # From this many, the best has been picked from a set, and not from a pair.
_MOST_TABLED = 300_000  # Rows times candidates. It bounds the predicting for an unasked metric.


@dataclass(frozen=True, eq=False)
class ScoredStudy:
    """Everything that the engine has made for a study.

    ``coarse`` is a run on ten unstratified folds, and ``nested`` has the sums of nested
    cross-validation, for the candidates whose statistics need them.
    """

    study: Study
    held_out: HeldOut
    coarse: HeldOut | None = None
    nested: Mapping[int, NestedSums] | None = None
    _measured: dict[str, "MetricSums"] = field(default_factory=dict, init=False)

    @cached_property
    def reader(self) -> EntrySums:
        """The way to sums over the entries."""
        return EntrySums(self.study.rows, self.study.folds)

    @cached_property
    def outcomes(self) -> Sequence[OutOfFold]:
        """Each candidate's outcome, in the order of ``study.candidates``."""
        return list(self.held_out.outcomes.values())

    @property
    def predictions(self) -> dict[int, Predictions]:
        """The predictions of each candidate whose folds were all fitted."""
        return self.held_out.predictions

    def measured(self, metric: Metric) -> "MetricSums":
        """Return the sums of one metric."""
        if str(metric) not in self._measured:
            self._measured[str(metric)] = MetricSums(self, metric)
        return self._measured[str(metric)]

    @property
    def scores(self) -> dict[int, Score]:
        """The loss of each candidate that has one."""
        return self.measured(self.study.setting.loss).scores

    @cached_property
    def ranked(self) -> dict[int, Score]:
        """The candidates with a finite loss, best first. Ties go to the one listed first."""
        finite = ((index, score) for index, score in self.scores.items() if np.isfinite(score.mean))
        by_loss = sorted(finite, key=lambda item: float(f"{item[1].mean:.11e}"))
        return dict(sorted(by_loss, key=lambda item: item[0] in self.study.flattered))

    @property
    def baseline(self) -> int | None:
        """The candidate that differences are measured from."""
        chosen = self.study.options.baseline
        return next(iter(self.ranked), None) if chosen is None else self.study.place_of(chosen)

    @cached_property
    def is_never_negative(self) -> bool:
        """Whether the response is a number that is zero or more in every held-out row."""
        data = self.study.data  # Of partitions, it holds the least response.
        return data.kind.predicts_one_number and bool(
            data.response.min() >= 0 or not self.reader.reduce((), _negative_outcomes)
        )

    @cached_property
    def reported_sums(self) -> dict[str, dict[int, Matrix]]:
        """The ``sums_of`` the metrics that a summary reports and that can share their passes."""
        setting = self.study.setting
        metrics = [setting.loss, *setting.metrics]
        if self.is_never_negative:
            metrics.append(ActualOverExpected.on(self.study.data))
        # A user's function would keep the others off the threads.
        return self.sums_of([metric for metric in metrics if metric.adds and not metric.is_users])

    def sums_of(self, metrics: Sequence[Metric]) -> dict[str, dict[int, Matrix]]:
        """Return each candidate's sums in each split, by the name of each metric."""
        by_name = {str(metric): metric for metric in metrics}
        sums: dict[str, dict[int, Matrix]] = {name: {} for name in by_name}
        predictions = self.predictions if metrics else {}
        for indices in self.study.rows.in_passes(list(predictions), self.study.folds.repeats):
            sources = [predictions[index] for index in indices]
            columns = self.columns(indices)
            by_model = self.reader.reduce(columns, split_sums, [*by_name.values()], sources)
            for index, by_metric in zip(indices, by_model, strict=True):
                for name, of_metric in zip(by_name, by_metric, strict=True):
                    sums[name][index] = of_metric
        return sums

    @cached_property
    def times(self) -> ScoredTimes | None:
        """The times that are scored; None unless the folds follow time."""
        if not design_of(self.study.folds, self.study.data).follows_time:
            return None
        times: ScoredTimes = self.reader.reduce((), ScoredTimes.of)
        return times

    def whole_fit(self, index: int) -> Fitted | None:
        """Return a candidate's fit to all rows, if it was kept."""
        return self.outcomes[index].fitted.get(self.outcomes[index].whole)

    @cached_property
    def final_fits(self) -> FinalFits:
        """The fits that would ship, which may have other rows than the study."""
        return FinalFits(self.study, self.whole_fit)

    def columns(self, indices: Iterable[int]) -> list[str]:
        """Return the predictors that those candidates read."""
        return columns_of([self.study.learners[index] for index in indices])


class MetricSums:
    """One metric's sums for every candidate, each made when it is first wanted."""

    def __init__(self, scored: ScoredStudy, metric: Metric) -> None:
        self.scored, self.metric, self.study = scored, metric, scored.study
        self.is_loss = str(metric) == str(self.study.setting.loss)
        self._unit_sums: dict[int | None, dict[int, UnitSums]] = {}

    @cached_property
    def sampling(self) -> Sampling | None:
        """How its intervals are to be made."""
        sampling = sampling_of(self.study, self.metric)
        if sampling is None or self.scored.times is None:
            return sampling
        return replace(sampling, block_share=self.scored.times.block_share)

    def _in_passes(
        self, indices: Sequence[int], of_batch: Callable[[Sequence[int]], Sequence[SumsT]]
    ) -> dict[int, SumsT]:
        batches = self.study.rows.in_passes(indices, self.study.folds.repeats)
        results = [result for batch in batches for result in of_batch(batch)]
        return dict(zip(indices, results, strict=True))

    @cached_property
    def sums(self) -> dict[int, Matrix]:
        """Each candidate's sums in each split."""
        scored, metric, rows = self.scored, self.metric, self.study.rows
        if not rows.can_score(metric):
            best_first = dict.fromkeys((*scored.ranked, *scored.predictions))
            predictions = {index: scored.predictions[index] for index in best_first}
            return self.study.sorted_sums(metric, predictions)
        is_reported = str(metric) in scored.reported_sums
        return (scored.reported_sums if is_reported else scored.sums_of([metric]))[str(metric)]

    @cached_property
    def scores(self) -> dict[int, Score]:
        """The score of each candidate for which the metric is defined."""
        scores = {
            index: Score.of(self.metric, sums, self.study.folds)
            for index, sums in self.sums.items()
        }
        return {index: score for index, score in scores.items() if not np.isnan(score.mean)}

    @cached_property
    def _finite(self) -> dict[int, tuple[ForecastSource, Vector]]:
        finite = (index for index, score in self.scores.items() if np.isfinite(score.mean))
        return {
            index: (self.scored.predictions[index], column_totals(self.sums[index]))
            for index in finite
        }

    def _splits(self, sums: Matrix, index: int) -> SplitSums:
        return SplitSums(sums[:, -1], self.metric.linearised(sums, self._finite[index][1]))

    def units(self, base: int | None) -> dict[int, UnitSums]:
        """Return each candidate's influences, and those of its difference from ``base``."""
        if base not in self._unit_sums:
            self._unit_sums[base] = self._in_passes(
                list(self._finite), partial(self._units_of, base)
            )
        return self._unit_sums[base]

    def _units_of(self, base: int | None, indices: Sequence[int]) -> list[UnitSums]:
        sampling, repeats = self.sampling, self.study.folds.repeats
        assert sampling is not None
        if not self.study.rows.can_score(self.metric):
            return [UnitSums((), (), None)] * len(indices)
        with_base = [*indices, indices[0] if base is None else base]
        splits = [self._splits(self.sums[index], index) for index in with_base]
        with np.errstate(all="ignore"):
            means = np.array(
                [
                    sums.totals.reshape(repeats, -1).sum(axis=1)
                    / sums.weights.reshape(repeats, -1).sum(axis=1)
                    for sums in splits
                ]
            )
        weights = (
            self.scored.reader.entries.observed.part_weights
            if self.metric.within_folds
            else splits[0].weights
        )
        grouped = sampling.unit != "row"
        leave_out = (
            grouped and sampling.method.name in ("hall", "blocks"),
            grouped and not sampling.corrected_t and not sampling.design.is_single_split,
        )
        bundled = (
            self.is_loss and len(self.scored.outcomes) >= MANY_CANDIDATES and not self._unit_sums
        )
        models = [self._finite[index] for index in indices]
        measure = InfluenceMeasure(
            self.metric,
            models,
            None if base is None else self._finite[base],
            means,
            float(weights.sum()) / repeats,
            leave_out,
            bundled,
            sketched=len(self._finite) >= MANY_CANDIDATES,
        )
        by_candidate = self.scored.reader.over_units(
            self.scored.columns(with_base), measure, on_threads=not self.metric.is_users
        )
        return [UnitSums(*sums) for sums in by_candidate]

    def evidence(self, base: int | None) -> dict[int, LossSums]:
        """Return the sums behind each finite candidate's interval. ``base`` only saves a pass."""
        units = self.units(base if base in self._finite else None)
        by_candidate = {}
        times, blocks = self.scored.times, dict[int, SplitSums]()
        if times is not None and not times.are_blocked_by(self.study.folds.count):
            blocks = self.blocks(list(self._finite), times.block_starts)
        for index, sums in units.items():
            loss_sums = self._of_outcome(self.scored.outcomes[index], self.sums[index], index)
            by_block = blocks.get(index) or (
                None if times is None else loss_sums.splits.in_blocks()
            )
            bundles = sums.bundles
            if bundles is not None:
                filled = bundles.weights > 0
                bundles = (
                    by_block
                    if by_block and len(by_block.weights) > 4
                    else SplitSums(bundles.weights[filled], bundles.totals[filled])
                )
            by_candidate[index] = replace(
                loss_sums,
                units=sums.alone,
                blocks=by_block,
                bundles=bundles,
                coarse=self._coarse(index),
                signed=self._is_signed(index),
            )
        return by_candidate

    def _of_outcome(self, outcome: OutOfFold, sums: Matrix, index: int) -> LossSums:
        table, pooled = outcome.table(self.metric), self._finite[index][1]
        if table is None and outcome is self.scored.outcomes[index]:
            table = self._table_from_fits(outcome)
        if table is not None:
            with np.errstate(all="ignore"):
                table = self.metric.linearised(table, pooled)
        train, overall = outcome.fit_losses(self.metric, is_loss=self.is_loss)
        return LossSums(self._splits(sums, index), (), train, overall, table)

    def _table_from_fits(self, outcome: OutOfFold) -> Matrix | None:
        """Return the table of a metric that was not asked for, if the kept fits give it quickly."""
        study, fits = self.study, outcome.fitted
        is_quick = (
            study.rows.can_score(self.metric)
            and study.rows.size * len(self.scored.outcomes) <= _MOST_TABLED
        )
        if not (
            self.metric.within_folds
            and is_quick
            and is_tabled(study.folds)
            and all(split in fits for split in range(outcome.whole))
        ):
            return None
        judge = Judge(study.data, study.folds, replace(study.setting, loss=self.metric, metrics=()))
        of_folds = {split: [fits[split]] for split in range(outcome.whole)}
        by_split = use_forecasts(judge.sums, of_folds, study.data, judge.setting)
        return np.array([sums[str(self.metric)][2:] for (sums,) in by_split.values()])

    def _is_signed(self, index: int) -> bool:
        if self.metric.lowest == 0 or not (isinstance(self.metric, Loss) and self.metric.is_users):
            return self.metric.lowest < 0
        return bool(
            self.scored.reader.reduce(
                self.scored.columns([index]), _negative_losses, self.metric, self._finite[index][0]
            )
        )

    def blocks(self, candidates: Sequence[int], starts: Vector) -> dict[int, SplitSums]:
        """Return some candidates' sums in blocks of time, if the metric can be had by row."""
        if not self.study.rows.can_score(self.metric):
            return {}

        def of_batch(indices: Sequence[int]) -> Sequence[SplitSums]:
            return list(
                self.scored.reader.reduce(
                    self.scored.columns(indices),
                    block_sums,
                    self.metric,
                    [self._finite[index] for index in indices],
                    starts,
                )
            )

        return self._in_passes(candidates, of_batch)

    def _coarse(self, index: int) -> LossSums | None:
        run = self.scored.coarse
        if run is None or index not in run.outcomes or not compares_by_coarse_folds(self.study):
            return None
        outcome = run.outcomes[index]
        sums = np.full((run.folds.count, self.sums[index].shape[1]), np.nan)
        if outcome.is_complete:
            sums = self.metric.sums(run.observed, outcome.forecast)
        return self._of_outcome(outcome, sums, index)

    def paired(self, base: int) -> dict[int, Paired]:
        """Return the sums of each other candidate's difference from ``base``."""
        units, moves = self.units(base), dict[int, Vector]()
        others = [index for index in units if index != base]
        if (
            self.sampling
            and self.sampling.design.is_single_split
            and not self.sampling.corrected_t
            and self.study.rows.can_score(self.metric)
        ):

            def of_batch(indices: Sequence[int]) -> Sequence[Vector]:
                measure = RefitMeasure(
                    self.metric, [self._finite[index] for index in indices], self._finite[base]
                )
                return self.scored.reader.over_units(
                    self.scored.columns([*indices, base]), measure, on_threads=False
                )

            moves = self._in_passes(others, of_batch)
        return {
            index: Paired(units[index].paired, moves.get(index), units[index].sketch)
            for index in others
        }


def _negative_outcomes(entries: Entries) -> int:
    return int(entries.observed.values.min(initial=0) < 0)


def _negative_losses(entries: Entries, loss: Loss, source: ForecastSource) -> int:
    forecast = source.held_out(entries.data, entries.folds)
    return int(np.count_nonzero(loss.losses(entries.observed.values, forecast) < 0))
