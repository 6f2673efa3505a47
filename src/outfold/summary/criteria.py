"""AIC, BIC and likelihood-ratio tests of nested models, and where cross-validation disagrees."""

from collections.abc import Iterator, Mapping
from math import isclose, sqrt
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.special import chdtrc, fdtrc

from outfold.base.arrays import Integers, Vector
from outfold.base.errors import Note
from outfold.data.dataset import Dataset, Features
from outfold.engine.rows import Rows
from outfold.learners.linear.glm import GlmLearner
from outfold.solvers.families import Family, Likelihood, has_dispersion
from outfold.solvers.least_squares import fit_least_squares
from outfold.study.scored import ScoredStudy
from outfold.summary.schema import ModelSummary, NestedTest, finite
from outfold.summary.wording import in_words
from outfold.terms.encoder import Encoded, Encoder
from outfold.terms.formula import Formula

Models: TypeAlias = Mapping[int, ModelSummary]

_MOST_TESTED = 12  # Models, so that there are at most 66 tests.
_MOST_DESIGN_CHECKS = 30  # Pairs whose nesting is found from their columns, which takes a fit.
_ROUNDING = 1e-9  # The share by which a larger model's deviance may exceed a nested one's.
_HARMLESS_DISPERSION = 1.1  # Pearson's ratio is remarked on three standard errors above this.
_MOST_COLUMNS = 1_500  # Bounds the least-squares fits that the check takes.
_TOLERANCE = 1e-8  # The largest gap between two linear predictors, as a share of their size.
_MOST_ROUNDS = 6  # Fits, each with more of the rows that the last one missed.


class _Fit(NamedTuple):
    """A plain GLM, with the likelihood of its fit to all rows."""

    name: str
    learner: GlmLearner
    likelihood: Likelihood


class Criteria(NamedTuple):
    """A model's criteria and number of parameters, and the ``reason`` if it has none."""

    aic: float | None = None
    bic: float | None = None
    parameters: float | None = None
    reason: str | None = None


def criteria(scored: ScoredStudy, index: int) -> Criteria:
    """Return the criteria of a candidate's fit to all rows; nothing when inference is off."""
    if scored.measured(scored.study.setting.loss).sampling is None:
        return Criteria()
    if (likelihood := _likelihood(scored, index)) is not None:
        aic, bic = finite(likelihood.criterion("aic")), finite(likelihood.criterion("bic"))
        return Criteria(aic, bic, finite(likelihood.parameters), likelihood.reason)
    outcome, fit = scored.outcomes[index], scored.whole_fit(index)
    if outcome.whole in outcome.failures:
        return Criteria(reason="the fit to all rows failed")
    coefficients = None if fit is None else fit.coefficients()
    if coefficients is not None and not coefficients.part_widths:
        reason = "a selected, tuned or penalised model has no fixed number of parameters"
        return Criteria(reason=reason)
    return Criteria(reason="the model does not maximise a likelihood")


def _likelihood(scored: ScoredStudy, index: int) -> Likelihood | None:
    outcome = scored.outcomes[index]
    return outcome.fits[outcome.whole].likelihood if outcome.whole in outcome.fits else None


def nested_tests(scored: ScoredStudy, models: Models) -> tuple[list[NestedTest], list[Note]]:
    """Return the tests among the best plain GLMs, and notes on those that cannot be made."""
    if len(models) < 2:
        return [], []
    if (group := scored.study.data.roles.group) is not None:
        reason = f"they assume independent rows, and those of one {group!r} are not"
        return [], [_detail("no_tests", f"There are no likelihood-ratio tests: {reason}.")]
    fits = [
        _Fit(model["name"], learner, likelihood)
        for index, model in models.items()
        if isinstance(learner := scored.study.candidates[index].learner, GlmLearner)
        and learner.is_plain
        and (likelihood := _likelihood(scored, index)) is not None
    ]
    tests, notes, tested = list[NestedTest](), [], fits[:_MOST_TESTED]
    for small, big in _nested_pairs(scored, tested):
        ratio = ratio_test(small.likelihood, big.likelihood, big.learner.objective.family)
        if ratio is not None:
            tests.append(
                NestedTest(
                    name=f"{small.name} < {big.name}",
                    small=small.name,
                    big=big.name,
                    test="chi-square" if ratio.residual_df is None else "F",
                    statistic=ratio.statistic,
                    df=ratio.df,
                    residual_df=ratio.residual_df,
                    p_value=ratio.p_value,
                )
            )
    if len(tests) < len(models) * (len(models) - 1) // 2:
        among = f", among the best {_MOST_TESTED}" if len(fits) > _MOST_TESTED else ""
        message = (
            "Some pairs of models have no likelihood-ratio test. That needs two unpenalised GLMs "
            f"with the same family and link, one nested in the other{among}."
        )
        notes.append(_detail("no_tests", message))
    bigger = {test["big"] for test in tests}
    return tests, notes + _overdispersion([fit for fit in tested if fit.name in bigger])


def _detail(code: str, message: str) -> Note:
    return Note(code=code, message=message, detail=True)


def _nested_pairs(scored: ScoredStudy, fits: list[_Fit]) -> Iterator[tuple[_Fit, _Fit]]:
    """Yield the nested pairs. Neighbours come first, since they imply the pairs further apart."""
    fits = sorted(fits, key=lambda fit: fit.likelihood.rank)
    nested, checks_left = set[tuple[int, int]](), _MOST_DESIGN_CHECKS
    for gap in range(1, len(fits)):
        for start, (small, big) in enumerate(zip(fits, fits[gap:], strict=False)):
            if not _may_nest(small, big):
                continue
            formulas, end = (small.learner.formula, big.learner.formula), start + gap
            is_implied = any({(start, via), (via, end)} <= nested for via in range(start + 1, end))
            is_nested = is_implied or has_terms_within(*formulas)
            if not is_nested and checks_left:
                is_nested = has_design_within(*formulas, scored.study.rows)
                checks_left -= 1
            if is_nested:
                nested.add((start, end))
                yield small, big


def _may_nest(small: _Fit, big: _Fit) -> bool:
    """Return whether two fits pass the cheap tests that any nested pair would."""
    kinds = {(fit.learner.objective, fit.learner.formula.scale) for fit in (small, big)}
    fits_better = big.likelihood.deviance <= small.likelihood.deviance * (1 + _ROUNDING)
    return (
        len(kinds) == 1
        and small.likelihood.rank < big.likelihood.rank
        and (fits_better or not big.learner.objective.family.is_fixed)
    )


def _overdispersion(fits: list[_Fit]) -> list[Note]:
    """Return a note on the first model whose counts vary more than its family allows."""
    for name, learner, likelihood in fits:
        residual_df = likelihood.rows - likelihood.rank
        if has_dispersion(learner.objective.family) or residual_df < 1:
            continue
        if (dispersion := likelihood.pearson / residual_df) > _HARMLESS_DISPERSION + 3 * sqrt(
            2 / residual_df
        ):
            message = (
                f"The counts are overdispersed (Pearson's ratio is {dispersion:.3g} for {name!r}), "
                "so the likelihood-ratio tests, AIC and BIC favour larger models too much. "
                "The cross-validated differences allow for it."
            )
            return [_detail("overdispersed", message)]
    return []


def disagreements(
    scored: ScoredStudy, models: Models, tests: list[NestedTest], level: float
) -> list[Note]:
    """Return a note if AIC, BIC or a test prefers a model with a higher cross-validated error."""
    rated = {
        model["name"]: (model, _is_discrete(scored, index))
        for index, model in models.items()
        if model["aic"] is not None and model["cv"] is not None
    }
    if not rated:
        return []
    # A probability and a density are not on one scale.
    leader, discrete = next(iter(rated.values()))
    alike = [model for model, kind in rated.values() if kind == discrete]
    preferred_by: dict[str, list[str]] = {}
    keys: tuple[Literal["aic", "bic"], ...] = ("aic", "bic")
    for key in keys:
        lowest = min(alike, key=lambda model: model[key] or 0.0)
        tied = isclose(lowest["cv"] or 0.0, leader["cv"] or 0.0, abs_tol=1e-25)
        if not tied and (lowest[key] or 0.0) < (leader[key] or 0.0):
            preferred_by.setdefault(lowest["name"], []).append(key.upper())
    of_larger = [test for test in tests if test["small"] == leader["name"]]
    # Among many larger models one passes by chance, so the level is shared as Bonferroni would.
    significant = [test for test in of_larger if test["p_value"] * len(of_larger) < 1 - level]
    if significant:
        strongest = min(significant, key=lambda test: test["p_value"])
        preferred_by.setdefault(strongest["big"], []).append("the likelihood-ratio test")
    if not preferred_by:
        return []
    parts = [
        f"{in_words(methods)} {'prefer' if len(methods) > 1 else 'prefers'} {name!r}"
        for name, methods in preferred_by.items()
    ]
    message = (
        f"Cross-validation puts {leader['name']!r} first among the plain GLMs, but "
        f"{', and '.join(parts)}. Such criteria assume that the family is right and the rows are "
        "independent. Cross-validation measures the predictions directly."
    )
    return [_detail("criteria_disagree", message)]


def _is_discrete(scored: ScoredStudy, index: int) -> bool:
    learner = scored.study.candidates[index].learner
    return isinstance(learner, GlmLearner) and not has_dispersion(learner.objective.family)


class RatioTest(NamedTuple):
    """A chi-square statistic or, with ``residual_df``, an F statistic."""

    statistic: float
    df: int
    residual_df: int | None
    p_value: float


def ratio_test(small: Likelihood, big: Likelihood, family: Family) -> RatioTest | None:
    """Return the test of nested fits, as R's ``anova`` makes it; None if it is not defined."""
    df, gain = round(big.rank - small.rank), small.deviance - big.deviance
    if not family.is_fixed:  # Each fit has its own family, so their deviances do not compare.
        if small.log_likelihood is None or big.log_likelihood is None:
            return None
        gain = 2 * (big.log_likelihood - small.log_likelihood)
    if not np.isfinite(gain):
        return None
    gain, residual_df = max(gain, 0.0), round(big.rows - big.rank)
    if not has_dispersion(family):
        return RatioTest(gain, df, None, float(chdtrc(df, gain)))
    if residual_df < 1 or not 1e-24 * small.pearson < big.pearson < np.inf:
        return None
    statistic = gain / df / (big.pearson / residual_df)
    return RatioTest(statistic, df, residual_df, float(fdtrc(df, residual_df, statistic)))


def has_terms_within(small: Formula, big: Formula) -> bool:
    """Return whether ``big`` has the same offsets as ``small``, and all its terms."""
    if set(small.offsets) != set(big.offsets) or small.intercept > big.intercept:
        return False
    return set(map(frozenset, small.terms)) <= set(map(frozenset, big.terms))


def has_design_within(small: Formula, big: Formula, rows: Rows) -> bool:
    """Return whether ``big`` can reproduce any linear predictor of ``small`` on every row.

    On partitions, a random predictor is matched on the sample, and then checked on all rows.
    """
    sample = rows.sample
    if not _within_on(small, big, sample.features):
        return False
    if rows.in_memory:
        return True
    inner, encoded = Encoder.learn(small, sample.features)
    outer, wider = Encoder.learn(big, sample.features)
    reach = encoded.design.reach()
    mixture = np.random.default_rng(0).uniform(1, 2, len(reach)) / np.where(reach > 0, reach, 1)
    target = _gaps(sample, (inner, mixture), (outer, np.zeros(wider.design.width)))
    match = fit_least_squares(wider.design, target, np.ones(len(sample))).coefficients
    largest = rows.reduce(
        (*small.columns, *big.columns), _largest_gap, (inner, mixture), (outer, match), merge=max
    )
    return bool(largest <= _TOLERANCE * np.abs(target).max())


def _gaps(data: Dataset, *pair: tuple[Encoder, Vector]) -> Vector:
    """Return the first linear predictor minus the second, offsets included."""
    predictors = []
    for encoder, coefficients in pair:
        encoded = encoder.encode(data.features)
        offset = 0.0 if encoded.offset is None else encoded.offset
        predictors.append(encoded.design.times(coefficients) + offset)
    return predictors[0] - predictors[1]


def _largest_gap(data: Dataset, *pair: tuple[Encoder, Vector]) -> float:
    return float(np.abs(_gaps(data, *pair)).max())


def _within_on(small: Formula, big: Formula, features: Features) -> bool:
    """Return whether ``big`` can reproduce any linear predictor of ``small`` on these rows.

    So a factor nests its groupings and its linear trend. One random predictor is fitted on a few
    rows, where most pairs fail, and only then checked on all of them.
    """
    inner, outer = (Encoder.learn(formula, features)[1] for formula in (small, big))
    if outer.design.width > _MOST_COLUMNS:
        return False
    rng, size = np.random.default_rng(0), len(features)
    batch = min(size, 500 + 5 * outer.design.width)
    rows = rng.choice(size, batch, replace=False)
    mixture = _mixture(inner, rows, rng)

    def target(taken: Integers | None) -> Vector:
        """Return what the columns of ``big`` must give on the rows taken, or on all."""
        values = (inner.design if taken is None else inner.design.take(taken)).times(mixture)
        for sign, offset in ((1, inner.offset), (-1, outer.offset)):
            if offset is not None:
                values += sign * (offset if taken is None else offset[taken])
        return values

    for _ in range(_MOST_ROUNDS):
        sample, wanted = outer.design.take(rows), target(rows)
        coefficients = fit_least_squares(sample, wanted, np.ones(len(rows))).coefficients
        limit = _TOLERANCE * np.abs(wanted).max()
        if np.abs(sample.times(coefficients) - wanted).max() > limit:
            return False
        missed = np.flatnonzero(np.abs(outer.design.times(coefficients) - target(None)) > limit)
        if not len(missed):
            return True
        rows = np.append(rows, rng.permutation(missed)[:batch])  # Rare levels, most likely.
    return False


def _mixture(encoded: Encoded, rows: Integers, rng: np.random.Generator) -> Vector:
    """Return random coefficients under which every column counts about equally."""
    design = encoded.design
    mixture = rng.uniform(1, 2, design.width)
    for index, column, shift in zip(design.dense_at, design.dense, design.shift, strict=True):
        mixture[index] /= np.abs(column[rows] - shift).max() or np.abs(column - shift).max() or 1
    for run in design.coded:
        mixture[run.span] /= 1 if run.values is None else np.abs(run.values).max() or 1
    return mixture
