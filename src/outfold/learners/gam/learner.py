"""The model that finds its own terms. They end as offsets of a GLM of any terms written out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from outfold.base.arrays import Integers, Vector, totals_by
from outfold.base.errors import ModelError
from outfold.base.threads import one_blas_thread
from outfold.data.columns import Factor, compact_codes
from outfold.data.dataset import Dataset
from outfold.data.names import unused_name
from outfold.engine.choices import PAIRS, TERMS, Choices
from outfold.engine.fitted import Fitted
from outfold.engine.learner import FormulaLearner, Setting, Splits
from outfold.engine.rows import MemoryRows
from outfold.learners.gam.binning import BinnedColumn
from outfold.learners.gam.blocks import MOST_LEVELS
from outfold.learners.gam.likelihoods import Likelihood, cox_likelihood, glm_likelihood
from outfold.learners.gam.search import PredictorSearch, SearchInputs, run_searches
from outfold.learners.gam.written import WrittenTerm
from outfold.learners.linear.cox import modelled_rows
from outfold.learners.linear.dispersions import event_sizes
from outfold.learners.linear.fit import LinearFit, modelled_response
from outfold.learners.linear.glm import GlmLearner
from outfold.learners.linear.multinomial import MultinomialFit, fit_classes
from outfold.learners.linear.net_paths import path_solutions
from outfold.solvers.families import Family, has_dispersion
from outfold.solvers.objective import Link, Objective
from outfold.terms.encoder import Encoder, TermName
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Formula
from outfold.terms.lookup import Lookup
from outfold.terms.nodes import Name

_LOGISTIC, _IDENTITY = (
    Objective(Family("binomial"), Link("logit")),
    Objective(Family(), Link("identity")),
)
_WIDEST_WRITTEN = 4 * MOST_LEVELS  # A wider term would slow each step, so it is only fitted last.


@dataclass(frozen=True, eq=False)
class GamLearner(FormulaLearner):
    """Finds an effect for each of the formula's bare columns that is ``listed``, and some pairs.

    Its other terms stay as written. ``directions`` has 1 or -1 for each monotone column.
    """

    objective: Objective
    listed: frozenset[str]
    most_pairs: int
    directions: Mapping[str, int]

    @property
    def handles_gaps(self) -> bool:
        return True

    @property
    def fits_on_threads(self) -> bool:
        return True

    @cached_property
    def _predictors(self) -> list[str]:
        """The columns whose effects are sought, in the formula's order."""
        bare = (term[0] for term in self.formula.terms if len(term) == 1)
        return [node.name for node in bare if isinstance(node, Name) and node.name in self.listed]

    @cached_property
    def _written(self) -> Formula:
        """The formula without those columns."""
        sought = {(Name(name),) for name in self._predictors}
        return self.formula.with_terms(term for term in self.formula.terms if term not in sought)

    def check(self, data: Dataset, setting: Setting) -> None:
        GlmLearner(self._written, self.objective).check(data, setting)
        for name in self.directions.keys() & self._predictors:
            if not data.kind.predicts_one_number:
                raise ModelError(
                    f"With {len(data.classes)} classes, no effect has one direction. Remove "
                    "increasing and decreasing."
                )
            if isinstance(data.features.columns[name], Factor):
                raise ModelError(
                    f"{name!r} holds text, so it can neither rise nor fall. Remove it from "
                    "increasing and decreasing, or convert it to numbers."
                )

    @one_blas_thread()
    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        train = modelled_rows(self.objective, train)
        inputs = self._inputs(train, setting)
        encoder, encoded = Encoder.learn(self._written, train.features)
        if not train.kind.predicts_one_number:
            return self._fit_classes(inputs, encoder, train)
        objective = Objective(self.objective.family.provisional, self.objective.link)
        y = modelled_response(self.formula, train)
        offset = np.zeros(len(y)) if encoded.offset is None else encoded.offset
        if objective.is_cox:
            likelihood, level = cox_likelihood(train, offset), 0.0
        else:
            likelihood = glm_likelihood(objective, y, train.weight, offset)
            level = _level(objective, y, train.weight, offset)
        # With no events, or a constant response, there is nothing to find.
        if not (
            inputs.columns and np.isfinite(level) and likelihood(np.full(len(y), level)).score.any()
        ):
            return self._fit_written([], 0.0, train, setting)
        narrow = (term for term in encoder.terms if term.width <= _WIDEST_WRITTEN)
        blocks = [WrittenTerm.of(encoder, term, train).block() for term in narrow]
        search = PredictorSearch(inputs, blocks, likelihood, level)
        run_searches([search], lambda search: None)
        return self._fit_written(search.lookups(self._predictors), search.freedom, train, setting)

    def _inputs(self, train: Dataset, setting: Setting) -> SearchInputs:
        # Taking the columns by name makes the order of the formula's terms play no part.
        columns = (
            BinnedColumn.of(name, train.features.columns[name], train.weight)
            for name in sorted(self._predictors)
        )
        return SearchInputs(
            len(train),
            [column for column in columns if np.count_nonzero(column.counts) > 1],
            self.directions,
            self.most_pairs,
            [set(TermName(term).columns) for term in self._written.terms],
            self._least_dispersion(train, setting),
            _groups(train),
        )

    def _least_dispersion(self, train: Dataset, setting: Setting) -> float:
        """Return the dispersion of chance alone, under which counts and classes cannot fall."""
        if train.classes:
            return float(train.weight @ train.weight / train.weight.sum())
        if has_dispersion(self.objective.family):
            return 0.0
        return event_sizes(Splits.of_all(MemoryRows(train), setting))[0]

    def _fit_written(
        self, lookups: Sequence[Lookup], freedom: float, train: Dataset, setting: Setting
    ) -> LinearFit:
        """Return the GLM of the written terms, with the effects that were found as offsets."""
        total, sizes = _totals(lookups, train)
        name, written = unused_name("effects", list(train.features.columns)), self._written
        rows = replace(train, features=train.features.with_columns({name: total}))
        with_total = replace(written, offsets=(*written.offsets, Name(name)))
        fit = GlmLearner(with_total, self.objective).fit_linear(rows, setting)
        ranked = sorted(lookups, key=lambda lookup: -sizes[lookup.label])
        left = max(len(train) - fit.parameters, 1)
        return replace(
            fit,
            encoder=_with_offsets(replace(fit.encoder, formula=written), ranked),
            maximised=False,
            chosen=self._choices(lookups, sizes),
            dispersion=fit.dispersion and fit.dispersion * left / max(left - freedom, 1),
        )

    def _fit_classes(
        self, inputs: SearchInputs, encoder: Encoder, train: Dataset
    ) -> MultinomialFit:
        """Return a linear predictor for each class. Each is found while the others stay."""
        if len(present := np.unique(train.response).astype(np.intp)) == 1:
            return fit_classes(self._written, train)
        shares = totals_by(train.response.astype(np.intp), train.weight)[present]
        etas = np.repeat(np.log(shares)[:, None], len(train), axis=1)

        def likelihood(position: int) -> Likelihood:
            others = logsumexp(np.delete(etas, position, axis=0), axis=0)
            is_class = 1.0 * (train.response == present[position])
            return glm_likelihood(_LOGISTIC, is_class, train.weight, -others)

        terms = [WrittenTerm.of(encoder, term, train) for term in encoder.terms]
        blocks = [[term.block() for term in terms] for _ in present]
        searches = [
            PredictorSearch(inputs, written, likelihood(position), float(etas[position, 0]))
            for position, written in enumerate(blocks)
        ]

        def catch_up(search: PredictorSearch) -> None:
            etas[:] = [other.eta for other in searches]
            search.use(likelihood(searches.index(search)))

        run_searches([searches[position] for position in np.argsort(-shares)], catch_up)
        design, fits, of_classes = encoder.encode(train.features).design, [], list[Lookup]()
        for search, written in zip(searches, blocks, strict=True):
            of_classes += (lookups := search.lookups(self._predictors))
            point = np.hstack([search.intercept, *map(WrittenTerm.coefficients, terms, written)])
            (solution,) = path_solutions(point[None], design, design.level_weights(train.weight))
            fits.append(LinearFit(_with_offsets(encoder, lookups), solution, _IDENTITY))
        chosen = self._choices(of_classes, _totals(of_classes, train)[1])
        return MultinomialFit(train.classes, present, tuple(fits), chosen=chosen)

    def _choices(self, lookups: Sequence[Lookup], sizes: Mapping[str, float]) -> Choices:
        """Return the written terms, and then those found, from the largest."""
        ranked = sorted(sizes, key=sizes.__getitem__, reverse=True)
        pairs = {lookup.label for lookup in lookups if len(lookup.parts) > 1}
        return {
            TERMS: [*self._written.labels, *(label for label in ranked if label not in pairs)],
            PAIRS: [label for label in ranked if label in pairs],
        }


def _totals(lookups: Sequence[Lookup], train: Dataset) -> tuple[Vector, dict[str, float]]:
    """Return each row's total effect, and each term's weighted sum of squares by its label."""
    evaluator, total, sizes = Evaluator(train.features), np.zeros(len(train)), dict[str, float]()
    for lookup in lookups:
        total += (effects := evaluator.numbers(lookup))
        sizes[lookup.label] = sizes.get(lookup.label, 0) + float(train.weight @ np.square(effects))
    return total, sizes


def _with_offsets(encoder: Encoder, lookups: Sequence[Lookup]) -> Encoder:
    formula = encoder.formula
    return replace(encoder, formula=replace(formula, offsets=(*formula.offsets, *lookups)))


def _groups(train: Dataset) -> Integers | None:
    """Return the sets of rows that count as one: a group's, or a row's copies in a resample.

    Over time a group recurs, so its other rows are fair evidence.
    """
    sets = train.features.rows if train.group is None or train.time is not None else train.group
    codes = compact_codes(Factor(sets, ()))
    return codes if codes.max() + 1 < len(codes) else None


def _level(objective: Objective, y: Vector, weight: Vector, offset: Vector) -> float:
    """Return an intercept that predicts about the mean."""
    mean = np.average(y, weights=weight, keepdims=True)
    with np.errstate(divide="ignore"):
        return float(objective.link.predictor(mean)[0] - np.average(offset, weights=weight))
