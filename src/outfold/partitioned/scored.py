"""A partitioned study with its fits: what the summary asks of rows, answered by passes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.engine.learner import Fitted, Learner, columns_of
from outfold.engine.outcome import FoldFit, OutOfFold
from outfold.engine.progress import Monitor
from outfold.errors import counted, list_some
from outfold.models.glm import GlmLearner
from outfold.models.net import NetLearner
from outfold.partitioned.fitting import Fitter, empty_fold
from outfold.partitioned.fold_rules import LookedUp
from outfold.partitioned.losses import (
    Remarks,
    Totals,
    block_starts,
    finish_likelihood,
    total_losses,
)
from outfold.partitioned.nesting import nests_everywhere
from outfold.partitioned.notes import partitioned_notes
from outfold.partitioned.passes import compute, on_parts
from outfold.partitioned.planning import Plan, Portion
from outfold.partitioned.predicting import SplitFits, score_of
from outfold.partitioned.ranking import fold_rankings
from outfold.partitioned.source import Place, Schema, read_part
from outfold.partitioned.units import UnitPass, UnitSums, require_whole_groups
from outfold.stats.evidence import Evidence
from outfold.stats.scores import Score
from outfold.stats.sums import PowerSums, SplitSums
from outfold.stats.units import design_of, unit_of
from outfold.study.schema import Note, finite
from outfold.study.scored import MANY_CANDIDATES, Scored
from outfold.terms.formula import Formula

MOST_SORTED = 400_000_000
_COLUMNS_PER_PASS = 24
_RANKED_PER_PASS = 4


def run_partitioned(plan: Plan, monitor: Monitor) -> "PartitionedScored":
    """Return the study with its fits and their losses."""
    study, rows, rule = plan.study, plan.rows, plan.study.rule
    starts, columns = block_starts(study.data, study.folds), columns_of(study.learners)
    if isinstance(rule, LookedUp) and rule.column is not None and study.data.group is not None:
        require_whole_groups(rows, rule, rule.column)
    monitor.start(len(study.candidates) * (rule.shape.count + 1))
    fits = Fitter(rows, plan.source.rows).fit(study.learners, rows, rule, study.setting, monitor)
    usable = {p: own for p, own in enumerate(fits) if not any(isinstance(f, str) for f in own[:-1])}
    entries, weights, totals, remarks = rows.total(
        columns, total_losses, rule, usable, study.setting.loss, starts
    )
    if not (entries.all() and weights.train.all()):
        raise empty_fold(rule)
    outcomes = [
        _outcome(study, learner, fits[place], totals.get(place), weights)
        for place, learner in enumerate(study.learners)
    ]
    return PartitionedScored(study, outcomes, plan, fits, entries, weights, totals, remarks)


def _outcome(
    study: Portion, learner: Learner, fits: SplitFits, totals: Totals | None, weights: Totals
) -> OutOfFold:
    shape = study.rule.shape
    outcome = OutOfFold.empty(study.data, shape, with_whole=True)
    if isinstance(learner, GlmLearner | NetLearner):
        outcome.method = "gram" if learner.objective.is_least_squares else "newton"
    elif not isinstance(learner, Fitted):
        outcome.method = "nested sums"
    for split, fit in enumerate(fits):
        if isinstance(fit, str):
            outcome.record(shape, split, FoldFit(failure=fit))
        else:
            kept = FoldFit(choices=fit.choices(), coefficients=fit.coefficients())
            outcome.record(shape, split, kept)
    if totals is not None:
        outcome.train_losses = totals.train / weights.train
        outcome.overall_losses = totals.overall / weights.overall
        outcome.likelihood = finish_likelihood(fits[-1], totals.likelihood)
    return outcome


@dataclass(frozen=True, eq=False)
class PartitionedScored(Scored):
    """``entries`` counts each split's held-out rows. ``totals`` lacks the models that failed."""

    plan: Plan
    fits: Sequence[SplitFits]
    entries: Vector
    weights: Totals
    totals: dict[int, Totals]
    remarks: Remarks
    _differences: dict[int, dict[int, PowerSums]] = field(default_factory=dict, init=False)

    @property
    def rows(self) -> int:
        return self.plan.used

    @cached_property
    def _scores(self) -> dict[int, Score]:
        weights, shape = self.weights.held, self.plan.study.rule.shape
        return {place: score_of(weights, own.held, shape) for place, own in self.totals.items()}

    def _unit_sums(self, other: int | None = None) -> Iterator[tuple[list[int], UnitSums]]:
        """Yield the sums of the models with a finite loss, a few models to a pass."""
        rule, base = self.plan.study.rule, 0.0 if other is None else self._scores[other].mean
        known = [place for place, score in self._scores.items() if np.isfinite(score.mean)]
        for places in _runs(known, max(_COLUMNS_PER_PASS // rule.shape.repeats, 1)):
            step = UnitPass(
                rule,
                self.study.setting.loss,
                [self.fits[place] for place in places],
                [self._scores[place].mean - base for place in places],
                None if other is None else self.fits[other],
            )
            read = self.columns(places if other is None else [*places, other])
            yield places, step.run(self.plan.rows, read)

    def columns(self, places: Sequence[int]) -> list[str]:
        """Return the predictors that those candidates read."""
        return columns_of([self.study.learners[place] for place in places])

    @cached_property
    def _units(self) -> list[tuple[list[int], UnitSums]]:
        return [] if self.sampling is None else list(self._unit_sums())

    @cached_property
    def reduced(self) -> list[tuple[Score | None, Evidence | None]]:
        evidence = {
            place: self._evidence(place, sums, at)
            for places, sums in self._units
            for at, place in enumerate(places)
        }
        return [(self._scores.get(p), evidence.get(p)) for p in range(len(self.outcomes))]

    def _evidence(self, place: int, units: UnitSums, at: int) -> Evidence:
        totals, outcome, blocks, bundles = self.totals[place], self.outcomes[place], None, None
        splits = SplitSums(self.weights.held, totals.held)
        if len(totals.blocks):
            blocks = SplitSums(self.weights.blocks, totals.blocks)
        elif design_of(self.study.folds, self.study.data) == "ordered":
            blocks = splits.in_blocks()
        if len(self.outcomes) >= MANY_CANDIDATES:
            filled = units.bundles[:, units.bundles[0] > 0]
            many = blocks is not None and len(blocks.weights) > 4
            bundles = blocks if many else SplitSums(filled[0], filled[1 + at])
        return Evidence(
            splits,
            units.powers[at],
            outcome.train_losses,
            outcome.overall_losses,
            blocks=blocks,
            bundles=bundles,
            signed=self.study.setting.loss.function is not None and totals.negative > 0,
        )

    def unit_differences(self, place: int, other: int) -> PowerSums | None:
        if other not in self._differences:
            self._differences[other] = {
                own: powers[0]
                for places, sums in self._unit_sums(other)
                for own, powers in zip(places, sums.powers, strict=True)
            }
        return self._differences[other][place]

    def name_unit(self, label: int) -> str:
        if (unit := unit_of(self.study.folds, self.study.data)) == "row":
            return f"row {label:,} (from 0)"
        column = self.study.data.roles.columns()[unit]
        return f"{column} {list_some(self.cells(column, [label]))}"

    def cells(self, column: str, rows: Sequence[int]) -> list[Any]:
        """Return a column's values at a few positions in the input."""
        everything, found = self.plan.rows, dict[int, Any]()
        for part in everything.parts:
            if own := [row for row in rows if 0 <= row - part.place.first_row < part.place.size]:
                schema = {column: everything.loader.schema[column]}
                found |= compute(everything.client, on_parts([part], _cells, schema, own)[0])
        return [found[row] for row in rows]

    @cached_property
    def jackknife_sizes(self) -> Matrix | None:
        if self.study.data.group is not None and self._units:
            return self._units[0][1].sizes
        return self.entries.reshape(self.study.folds.repeats, -1)

    def has_design_within(self, small: Formula, big: Formula) -> bool:
        return nests_everywhere(small, big, self.plan.rows)

    def actual_over_expected(self, place: int) -> float | None:
        expected = self.totals[place].outcome
        usable = expected > 0 and not self.weights.negative
        return finite(self.weights.outcome / expected) if usable else None

    @cached_property
    def _rankings(self) -> dict[int, list[float]]:
        """Sorting moves every prediction, so on very many rows only the best models are ranked."""
        if self.study.family.power == 0:
            return {}
        places = [*dict.fromkeys([*self.ranked, *self.totals])]
        places = places[: max(int(MOST_SORTED // self.entries.sum()), _RANKED_PER_PASS)]
        rule, binary, found = self.plan.study.rule, self.study.family.name == "binomial", []
        for run in _runs(places, max(_RANKED_PER_PASS // rule.shape.repeats, 1)):
            fits = [self.fits[place] for place in run]
            found += fold_rankings(self.plan.rows, self.columns(run), rule, fits, binary=binary)
        return dict(zip(places, found, strict=True))

    def ranking(self, place: int) -> list[float] | None:
        return self._rankings.get(place)

    def row_notes(self) -> list[Note]:
        notes = partitioned_notes(self.plan, self.outcomes, self.totals, self.remarks)
        if 0 < (ranked := len(self._rankings)) < len(self.totals):
            message = (
                f"Only the best {counted(ranked, 'model')} have a Gini or AUC, since each takes a "
                "sort of all its predictions. Compare fewer models to get the others'."
            )
            notes.append(Note(code="no_ranking", message=message))
        return notes


def _runs(places: list[int], length: int) -> Iterator[list[int]]:
    return (places[at : at + length] for at in range(0, len(places), length))


def _cells(holder: Any, place: Place, schema: Schema, rows: list[int]) -> dict[int, Any]:
    series = read_part(holder, place, schema).to_series()
    return {row: series[row - place.first_row] for row in rows}
