"""Fitting every model on every split of partitioned rows, with any tuning inside the split."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from outfold.arrays import Integers, Mask
from outfold.data.dataset import Dataset
from outfold.engine.learner import Fitted, Learner, Setting, columns_of
from outfold.engine.progress import Monitor
from outfold.errors import FitError, SplitError
from outfold.folds.scheme import Scheme
from outfold.models.glm import GlmLearner
from outfold.models.net import NetLearner
from outfold.partitioned.columns import agreed_encoder
from outfold.partitioned.fold_rules import FoldRule, rule_for
from outfold.partitioned.linear_fits import fit_glms, fit_nets, penalty_grid
from outfold.partitioned.passes import Rows
from outfold.partitioned.predicting import SplitFits, held_out_totals, score_of
from outfold.partitioned.sums import PartitionSums, Recipe
from outfold.selection.inner import Chosen, inner_folds
from outfold.selection.tune import Tuned, TunedPenalty
from outfold.solvers.least_squares import typical_value
from outfold.stats.scores import lowest, simplest_within_one_se
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula


@dataclass(frozen=True, eq=False)
class Fitter:
    """Fits on any subset of ``everything``, a source of ``size`` rows, with the same columns."""

    everything: Rows
    size: int
    _encoders: dict[Formula, tuple[Encoder, Dataset]] = field(default_factory=dict, init=False)

    def encoder(self, formula: Formula) -> tuple[Encoder, Dataset]:
        """Return the formula's encoder, and a few rows that show its levels."""
        if formula not in self._encoders:
            self._encoders[formula] = agreed_encoder(formula, self.everything, self.size)
        return self._encoders[formula]

    def fit(
        self,
        learners: Sequence[Learner],
        rows: Rows,
        rule: FoldRule,
        setting: Setting,
        monitor: Monitor | None = None,
    ) -> list[SplitFits]:
        """Return each model's fit on each split and then on all ``rows``, or why it has none."""
        count, monitor = rule.shape.count + 1, monitor or Monitor()
        fits: list[SplitFits] = [[""] * count for _ in learners]
        kins: dict[Hashable, list[int]] = defaultdict(list)
        for place, learner in enumerate(learners):
            kins[learner.kin() or place].append(place)
        for places in kins.values():
            kin = [learners[place] for place in places]
            for split, found in self._fit_kin(kin, rows, rule, setting):
                for at, place in enumerate(places):
                    fits[place][split] = found if isinstance(found, str) else found[at]
                monitor.advance(places[0], len(places))
        return fits

    def _fit_kin(
        self, kin: Sequence[Any], rows: Rows, rule: FoldRule, setting: Setting
    ) -> Iterator[tuple[int, Sequence[Fitted] | str]]:
        shape = rule.shape
        if isinstance(first := kin[0], GlmLearner | NetLearner):
            for batch in shape.batches(np.ones(shape.count + 1, dtype=bool)):
                sums, train = self._sums(first, rows, rule, batch.splits), batch.cells.train
                _require_rows(sums, train, batch.held, rule)
                try:
                    is_net = isinstance(first, NetLearner)
                    found = fit_nets(sums, train, kin) if is_net else fit_glms(sums, train)
                except FitError as error:
                    found = [str(error)] * len(train)
                yield from zip(batch.splits.tolist(), found, strict=True)
            return
        for split in range(shape.count + 1):
            own = (
                setting if split == shape.count else setting.for_fold(*shape.repeat_and_fold(split))
            )
            try:
                given = isinstance(first, Fitted)
                yield (
                    split,
                    [first if given else self._tune(first, rows.training(rule, split), own)],
                )
            except FitError as error:
                yield split, str(error)

    def _sums(
        self, learner: GlmLearner | NetLearner, rows: Rows, rule: FoldRule, splits: Integers
    ) -> PartitionSums:
        encoder, few = self.encoder(learner.formula)
        wanted = np.isin(np.arange(rule.shape.count + 1), splits)
        recipe = Recipe(encoder, learner.objective, rule, wanted)
        problem = recipe.problem(few)
        shift = typical_value(problem.target) if problem.design.intercept else 0.0
        return PartitionSums(rows, recipe, problem, shift)

    def _tune(self, learner: Tuned | TunedPenalty, train: Rows, setting: Setting) -> Chosen:
        scheme = learner.folds if isinstance(learner.folds, Scheme) else setting.inner
        rule = rule_for(scheme, inner_folds(learner.folds, train.stand_in, setting), train.stand_in)
        if isinstance(learner, TunedPenalty):
            sums = self._sums(learner.net, train, rule, np.array([rule.shape.count]))
            grid = penalty_grid(sums, np.ones(len(sums.cell_weight), dtype=bool), learner.net.mix)
            nets = tuple(replace(learner.net, penalty=penalty) for penalty in grid)
            learner = Tuned(nets, tuple({"penalty": p} for p in grid), learner.folds, learner.rule)
        fits = self.fit(learner.candidates, train, rule, setting)
        # In memory such a candidate might have been fitted, and chosen.
        if cause := next((fit for own in fits for fit in own if isinstance(fit, str)), None):
            raise FitError(f"A candidate failed in an inner fold. {cause}")
        columns = columns_of(learner.candidates)
        weights, totals = train.saved_total(columns, held_out_totals, rule, fits, setting.loss)
        scores = [score_of(weights, own, rule.shape) for own in totals]
        if not any(np.isfinite(score.mean) for score in scores):
            raise FitError("Every candidate had an infinite inner loss. Use another loss or link.")
        simplest = simplest_within_one_se(scores) if learner.rule == "one_se" else None
        place = lowest([score.mean for score in scores]) if simplest is None else simplest
        winner = fits[place][-1]
        assert isinstance(winner, Fitted)
        return Chosen(learner.candidates[place], winner, learner.labels[place])


def _require_rows(sums: PartitionSums, train: Mask, held: Mask, rule: FoldRule) -> None:
    trained, scored = train @ sums.cell_rows, held @ sums.cell_rows
    if not (trained.all() and scored[held.any(axis=1)].all()):
        raise empty_fold(rule)


def empty_fold(rule: FoldRule) -> SplitError:
    """Return the error for hashed folds of which one drew no rows."""
    return SplitError(
        f"With {rule.shape.scheme}, a fold drew no rows: there are too few rows, groups or times "
        "to deal by a hash. Use fewer folds, or put the folds in a column and use column(NAME)."
    )
