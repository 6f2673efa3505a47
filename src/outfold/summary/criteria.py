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
from outfold.terms.encoder import Encoded, Encoder
from outfold.terms.formula import Formula

_MOST_TESTED = 12
_MOST_DESIGN_CHECKS = 30


Models: TypeAlias = Mapping[int, ModelSummary]

_MOST_COLUMNS = 1_500
_TOLERANCE = 1e-8
_ROUNDS = 6


class _Fit(NamedTuple):
    name: str
    learner: GlmLearner
    likelihood: Likelihood


def criteria(
    scored: ScoredStudy, index: int
) -> tuple[float | None, float | None, float | None, str | None]:
    """Return a model's AIC, BIC and number of parameters, and why it may have none."""
    if scored.measured(scored.study.setting.loss).sampling is None:
        return None, None, None, None
    if (likelihood := _likelihood(scored, index)) is not None:
        aic, bic = (finite(likelihood.criterion(by)) for by in ("aic", "bic"))
        return aic, bic, finite(likelihood.parameters), likelihood.reason
    outcome, fit = scored.outcomes[index], scored.whole_fit(index)
    if outcome.whole in outcome.failures:
        return None, None, None, "the fit to all rows failed"
    coefficients = None if fit is None else fit.coefficients()
    if coefficients is not None and not coefficients.part_widths:
        return (
            None,
            None,
            None,
            "a selected, tuned or penalised model has no fixed number of parameters",
        )
    return None, None, None, "the model does not maximise a likelihood"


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
        found = ratio_test(small.likelihood, big.likelihood, big.learner.objective.family)
        if found is not None:
            tests.append(
                NestedTest(
                    name=f"{small.name} < {big.name}",
                    small=small.name,
                    big=big.name,
                    test="chi-square" if found.residual_df is None else "F",
                    statistic=found.statistic,
                    df=found.df,
                    residual_df=found.residual_df,
                    p_value=found.p_value,
                )
            )
    if len(tests) < len(models) * (len(models) - 1) // 2:
        among = f", among the best {_MOST_TESTED}" if len(fits) > _MOST_TESTED else ""
        message = (
            "Some pairs have no likelihood-ratio test: it needs two plain GLMs of one family and "
            f"link, one nested in the other{among}."
        )
        notes.append(_detail("no_tests", message))
    bigger = {test["big"] for test in tests}
    return tests, notes + _overdispersion([fit for fit in tested if fit.name in bigger])


def _detail(code: str, message: str) -> Note:
    return Note(code=code, message=message, detail=True)


def _nested_pairs(scored: ScoredStudy, fits: list[_Fit]) -> Iterator[tuple[_Fit, _Fit]]:
    """Yield the nested pairs. Neighbours come first, since they imply the pairs further apart."""
    fits = sorted(fits, key=lambda fit: fit.likelihood.rank)
    nested, checks = set[tuple[int, int]](), _MOST_DESIGN_CHECKS
    for gap in range(1, len(fits)):
        for at, (small, big) in enumerate(zip(fits, fits[gap:], strict=False)):
            if not _may_nest(small, big):
                continue
            formulas, end = (small.learner.formula, big.learner.formula), at + gap
            found = any({(at, via), (via, end)} <= nested for via in range(at + 1, end))
            found = found or has_terms_within(*formulas)
            if not found and checks:
                found, checks = has_design_within(*formulas, scored.study.rows), checks - 1
            if found:
                nested.add((at, end))
                yield small, big


def _may_nest(small: _Fit, big: _Fit) -> bool:
    kinds = {(f.learner.objective, f.learner.formula.scale) for f in (small, big)}
    fits_better = big.likelihood.deviance <= small.likelihood.deviance * (1 + 1e-9)
    return (
        len(kinds) == 1
        and small.likelihood.rank < big.likelihood.rank
        and (fits_better or not big.learner.objective.family.is_fixed)
    )


def _overdispersion(fits: list[_Fit]) -> list[Note]:
    for name, learner, likelihood in fits:
        left = likelihood.rows - likelihood.rank
        if has_dispersion(learner.objective.family) or left < 1:
            continue
        if (dispersion := likelihood.pearson / left) > 1.1 + 3 * sqrt(2 / left):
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
    first, discrete = next(iter(rated.values()))
    alike = [model for model, kind in rated.values() if kind == discrete]
    backers: dict[str, list[str]] = {}
    keys: tuple[Literal["aic", "bic"], ...] = ("aic", "bic")
    for key in keys:
        lowest = min(alike, key=lambda model: model[key] or 0.0)
        tied = isclose(lowest["cv"] or 0.0, first["cv"] or 0.0, abs_tol=1e-25)
        if not tied and (lowest[key] or 0.0) < (first[key] or 0.0):
            backers.setdefault(lowest["name"], []).append(key.upper())
    of_larger = [test for test in tests if test["small"] == first["name"]]
    # Among many larger models one passes by chance, so the level is shared as Bonferroni would.
    significant = [test for test in of_larger if test["p_value"] * len(of_larger) < 1 - level]
    if significant:
        strongest = min(significant, key=lambda test: test["p_value"])
        backers.setdefault(strongest["big"], []).append("the likelihood-ratio test")
    if not backers:
        return []
    parts = [
        f"{' and '.join(filter(None, (', '.join(who[:-1]), who[-1])))} "
        f"{'prefer' if who[1:] else 'prefers'} {name!r}"
        for name, who in backers.items()
    ]
    message = (
        f"Cross-validation puts {first['name']!r} first among the plain GLMs, but "
        f"{', and '.join(parts)}. Those trust the family and take rows as independent; "
        "cross-validation measures the predictions."
    )
    return [_detail("criteria_disagree", message)]


def _is_discrete(scored: ScoredStudy, index: int) -> bool:
    learner = scored.study.candidates[index].learner
    return isinstance(learner, GlmLearner) and not has_dispersion(learner.objective.family)


def has_terms_within(small: Formula, big: Formula) -> bool:
    """Return whether ``big`` has the same offsets as ``small``, and all its terms."""
    if set(small.offsets) != set(big.offsets) or small.intercept > big.intercept:
        return False
    return set(map(frozenset, small.terms)) <= set(map(frozenset, big.terms))


def has_design_within(small: Formula, big: Formula, rows: Rows) -> bool:
    """Return whether ``big`` can reproduce any linear predictor of ``small`` on every row.

    On partitions, a random predictor is matched on the sample, and then checked on all rows.
    """
    few = rows.sample
    if not (found := _within_on(small, big, few.features)) or rows.in_memory:
        return found
    (inner, encoded), (outer, wider) = (Encoder.learn(one, few.features) for one in (small, big))
    reach = encoded.design.reach()
    mixture = np.random.default_rng(0).uniform(1, 2, len(reach)) / np.where(reach > 0, reach, 1)
    target = _gaps(few, (inner, mixture), (outer, np.zeros(wider.design.width)))
    match = fit_least_squares(wider.design, target, np.ones(len(few))).coefficients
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

    def target(at: Integers | None) -> Vector:
        values = (inner.design if at is None else inner.design.take(at)).times(mixture)
        for sign, offset in ((1, inner.offset), (-1, outer.offset)):
            values += 0 if offset is None else sign * (offset if at is None else offset[at])
        return values

    for _ in range(_ROUNDS):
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
    gain, left = max(gain, 0.0), round(big.rows - big.rank)
    if not has_dispersion(family):
        return RatioTest(gain, df, None, float(chdtrc(df, gain)))
    if left < 1 or not 1e-24 * small.pearson < big.pearson < np.inf:
        return None
    statistic = gain / df / (big.pearson / left)
    return RatioTest(statistic, df, left, float(fdtrc(df, left, statistic)))
