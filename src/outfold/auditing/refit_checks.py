"""Leaks that only further fits can show: choosing on all rows, and estimators that keep state."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from outfold.auditing.schema import Check, Optimism
from outfold.auditing.variants import VariantRunner
from outfold.base.arrays import Integers, Vector
from outfold.base.errors import Note
from outfold.data.dataset import Dataset
from outfold.engine.fitted import Fitted, Scaled, Wrapped
from outfold.engine.learner import Learner, Setting
from outfold.engine.predicting import forecast_of
from outfold.engine.refit import describe_error
from outfold.learners.external.estimator import EstimatorLearner
from outfold.learners.external.learner import ExternalFit, ExternalLearner
from outfold.learners.fixed import FixedLearner
from outfold.learners.linear.elastic_net import NetLearner
from outfold.learners.linear.glm import GlmLearner
from outfold.learners.selection.inner_folds import Chosen
from outfold.learners.selection.learned_terms import LearnedFit
from outfold.metrics.loss import Loss
from outfold.metrics.metric import Forecast, Observed
from outfold.models.cap import Capped
from outfold.models.external import Estimator, Function
from outfold.models.given import GivenLearner
from outfold.models.inner_rules import InnerRule
from outfold.models.model import Model
from outfold.models.product import ProductFit, ProductLearner
from outfold.models.stack import StackedFit
from outfold.study.settle import row_loss
from outfold.study.study import Study
from outfold.terms.formula import Formula
from outfold.terms.nodes import Name, Node

SHUFFLES = 5  # Each takes one more fit of the user's estimator.

_MOST_ROWS = 20_000  # Bounds the time of those fits.
_HELD_OUT_SHARE = 0.3  # Of the rows, in the one split on which an estimator is checked.
_BEYOND_CHANCE = 4  # Standard errors, so that an honest estimator is hardly ever accused.
_BEYOND_RANDOMNESS = 3  # Predictions must move so many times as far as between two equal fits,
_ROUNDING = 1e-9  # and by more than this share of their size.


def measure_optimism(runner: VariantRunner, study: Study) -> tuple[list[Optimism], list[Note]]:
    """Return a line for each candidate that learns a step from the response, and any failures."""
    choosers = {
        candidate.name: candidate.learner
        for candidate in study.candidates
        if _chooses(candidate.learner)
    }
    if not choosers:
        return [], []
    data, folds = runner.rows_of(study)
    honest, lines, notes = runner.losses(study), list[Optimism](), []
    for name, learner in choosers.items():
        leaky, steps, failure = None, list[str](), honest.failures.get(name)
        try:
            with warnings.catch_warnings(action="ignore"):
                fitted = learner.fit(data, study.setting)
            rest, rows, steps = _unwrapped(learner, fitted, data)
        except Exception as error:  # Users' own code may raise anything.
            failure = describe_error(error)
        else:
            losses = runner.run({name: rest}, rows, folds, study.setting)
            leaky, failure = losses.error(name), failure or losses.failures.get(name)
        if failure:
            message = f"Its optimism could not be measured. {failure}"
            notes.append(Note(code="fit_failed", message=message, model=name))
        lines.append(
            {
                "name": name,
                "leaky_cv": leaky,
                "honest_cv": honest.error(name),
                "steps": steps,
            }
        )
    return lines, notes


def _chooses(learner: Learner) -> bool:
    """Return whether a model selects, tunes or encodes anything by the response."""
    if isinstance(learner, Capped | ProductLearner | InnerRule):
        return any(map(_chooses, learner.parts))
    if isinstance(learner, EstimatorLearner):
        return _searches(learner.estimator) or _supervised_steps(learner.estimator) > 0
    return not isinstance(
        learner, GlmLearner | NetLearner | ExternalLearner | GivenLearner | FixedLearner
    )


def _searches(estimator: Any) -> bool:
    return hasattr(estimator, "param_grid") or hasattr(estimator, "param_distributions")


def _supervised_steps(estimator: Any) -> int:
    """Return how many of a pipeline's steps lead up to its last selector or target encoder."""
    steps = [step for _, step in getattr(estimator, "steps", ())[:-1]]
    learns = [
        hasattr(transform, "get_support") or type(transform).__name__ == "TargetEncoder"
        for transform in steps
    ]
    return max(
        (position + 1 for position, is_supervised in enumerate(learns) if is_supervised), default=0
    )


def _unwrapped(
    learner: Learner, fitted: Fitted, data: Dataset
) -> tuple[Learner, Dataset, list[str]]:
    """Return what is left to fit once every choice is made, its rows, and the choices' names."""
    steps = list[str]()
    while isinstance(fitted, Chosen | LearnedFit | Scaled) and not isinstance(learner, Capped):
        if isinstance(fitted, Scaled):
            fitted = fitted.fitted
            continue
        if isinstance(fitted, LearnedFit):
            data = replace(data, features=fitted.columns.apply(data.features))
            steps += [call.label for call in fitted.columns.calls]
        else:
            steps += list(fitted.chosen)
        learner, fitted = fitted.learner or learner, fitted.fitted
    if isinstance(learner, Capped) and isinstance(fitted, Scaled):
        model, data, inner = _unwrapped(learner.model, fitted.fitted, data)
        learner, steps = replace(learner, model=model), steps + inner
    elif isinstance(learner, ProductLearner) and isinstance(fitted, ProductFit):
        fits = {"count": fitted.count, "size": fitted.size}
        (count, size), data, inner = _unwrapped_parts(learner, fits, data)
        learner, steps = replace(learner, count=count, size=size), steps + inner
    elif isinstance(learner, InnerRule) and isinstance(fitted, StackedFit | Wrapped):
        listed = fitted.fits if isinstance(fitted, StackedFit) else (fitted.fitted,)
        fits = {f"model {number}": fit for number, fit in enumerate(listed, 1)}
        models, data, inner = _unwrapped_parts(learner, fits, data)
        learner, steps = replace(learner, models=tuple(models)), steps + inner
    elif isinstance(learner, EstimatorLearner) and isinstance(fitted, ExternalFit):
        learner = replace(learner, estimator=_settled(fitted.estimator, steps))
    return learner, data, list(dict.fromkeys(steps))


def _unwrapped_parts(
    learner: Learner, fits: Mapping[str, Fitted], data: Dataset
) -> tuple[list[Learner], Dataset, list[str]]:
    """Return ``_unwrapped`` of each part. Each may have learned its own column of one name."""
    parts, features, steps = [], data.features, []
    for part, (label, fit) in zip(learner.parts, fits.items(), strict=True):
        rest, rows, inner = _unwrapped(part, fit, data)
        columns = rows.features.columns
        names = {name: f"{label}: {name}" for name in columns if name not in data.features.columns}
        parts.append(rest.with_formula(_renamed(rest.formulas[0], names)) if names else rest)
        features = features.with_columns({new: columns[old] for old, new in names.items()})
        steps += [f"{label}: {step}" if len(fits) > 1 else step for step in inner]
    return parts, replace(data, features=features), steps


def _renamed(formula: Formula, names: Mapping[str, str]) -> Formula:
    def rename(node: Node) -> Node | None:
        return Name(names[node.name]) if isinstance(node, Name) and node.name in names else None

    renamed = formula.substitute({term: term.rewrite(rename) for term in formula.variables})
    return replace(renamed, offsets=tuple(term.rewrite(rename) for term in formula.offsets))


def _settled(estimator: Any, steps: list[str]) -> Any:
    """Return a fitted search's winner, with a pipeline's supervised steps frozen; name them."""
    if _searches(estimator):
        steps += list(estimator.best_params_)
        estimator = estimator.best_estimator_
    if count := _supervised_steps(estimator):
        from sklearn.frozen import FrozenEstimator

        done, rest = estimator.steps[:count], estimator.steps[count:]
        steps += [name for name, _ in done]
        frozen = [
            (label, FrozenEstimator(step) if hasattr(step, "fit") else step) for label, step in done
        ]
        estimator = type(estimator)([*frozen, *rest])
    return estimator


def check_estimators(study: Study) -> list[Check]:
    """Return the checks of each model that runs the user's code. One stands for a whole sweep."""
    firsts = {
        candidate.parent: candidate
        for candidate in reversed(study.candidates)
        if _runs_user_code(candidate.variant.model)
    }
    checks = list[Check]()
    for candidate in reversed(firsts.values()):
        setting = replace(
            study.setting, loss=row_loss(study.setting.loss, study.family, study.data), metrics=()
        )
        probe = _Probe.of(candidate.learner, study.data, setting)
        for code, test in (
            ("held_out_responses", probe.held_out_responses),
            ("shuffled_responses", probe.shuffled_responses),
        ):
            passed: bool | None
            try:
                with warnings.catch_warnings(action="ignore"):
                    passed, message = test()
            except Exception as error:  # Users' own code may raise anything.
                passed, message = None, f"The check could not be made. {describe_error(error)}"
            checks.append(
                {"name": candidate.name, "code": code, "passed": passed, "message": message}
            )
    return checks


def _runs_user_code(model: Model) -> bool:
    inside = (part for part in model.parts if isinstance(part, Model))
    return isinstance(model, Estimator | Function) or any(map(_runs_user_code, inside))


@dataclass(frozen=True, eq=False)
class _Probe:
    """One random split. All fits are made in this process, where any kept state would be."""

    learner: Learner
    data: Dataset
    setting: Setting
    train: Integers
    held_out: Integers

    @classmethod
    def of(cls, learner: Learner, data: Dataset, setting: Setting) -> "_Probe":
        rng = np.random.default_rng(setting.seed)
        data = data.take(np.sort(rng.permutation(len(data))[:_MOST_ROWS]))
        held_out, train = np.split(
            rng.permutation(len(data)), [max(int(_HELD_OUT_SHARE * len(data)), 1)]
        )
        return cls(learner, data, setting, np.sort(train), np.sort(held_out))

    def _predict(self, data: Dataset) -> Vector:
        fitted = self.learner.fit(data.take(self.train), self.setting)
        return forecast_of(fitted, data.take(self.held_out), self.setting)[0].values

    def _shuffled(self, rows: Integers, seed: int) -> Dataset:
        """Return the data with these rows' responses, weights and claim counts dealt out afresh."""
        order = np.arange(len(self.data))
        order[rows] = np.random.default_rng([self.setting.seed, seed]).permutation(rows)
        dealt = self.data.select(()).take(order)
        return replace(self.data.with_target(dealt.target), markers=dealt.markers)

    def held_out_responses(self) -> tuple[bool, str]:
        """Show the estimator all rows, as other folds do, with two sets of held-out responses."""
        predictions = []
        for data in (self.data, self.data, self._shuffled(self.held_out, 0)):
            self.learner.fit(data, self.setting)
            predictions.append(self._predict(data))
        noise, moved = (float(np.abs(rerun - predictions[1]).mean()) for rerun in predictions[::2])
        if moved > _BEYOND_RANDOMNESS * noise + _ROUNDING * float(np.abs(predictions[1]).mean()):
            return False, (
                f"Changing only the held-out responses moved its predictions, by {moved:.3g} on "
                "average. It carries something over from one fit to the next. Make each fit start "
                "afresh."
            )
        beyond = " beyond its own randomness" if noise else ""
        return True, f"Changing the held-out responses does not move its predictions{beyond}."

    def shuffled_responses(self) -> tuple[bool, str]:
        """Train on shuffled responses, and score against the shuffled ones and the real ones."""
        real = self.data.take(self.held_out)
        full_gain = self._gain(real, self._predict(self.data), self.data)[0]
        errors, errors_of_mean, z_scores, knows_real = [], [], [], []
        for seed in range(1, SHUFFLES + 1):
            data = self._shuffled(np.arange(len(self.data)), seed)
            predicted, held_out = self._predict(data), data.take(self.held_out)
            gain, z = self._gain(held_out, predicted, data)
            errors_of_mean.append(self._error(held_out, self._mean(data)))
            errors.append(self._error(held_out, predicted))
            z_scores.append(z if gain > 0 else min(z, 0))
            gain, z = self._gain(real, predicted, data)
            knows_real.append(z > _BEYOND_CHANCE and gain > max(full_gain, 0) / 2)
        figures = f"{np.mean(errors):.4g}, against {np.mean(errors_of_mean):.4g} for the mean"
        if sum(z_scores) / np.sqrt(SHUFFLES) > _BEYOND_CHANCE:
            return (
                False,
                f"On shuffled responses it scores {figures}. So it must be seeing the held-out "
                "responses.",
            )
        if all(knows_real):
            return False, (
                "Trained on shuffled responses, it still predicts the real ones. It was fitted "
                "beforehand, or reads the responses elsewhere. That is a leak, unless it learned "
                "from other rows."
            )
        return True, f"On shuffled responses it scores {figures}: no better."

    def _mean(self, data: Dataset) -> Vector:
        train, count = data.select(()).take(self.train), len(self.held_out)
        return np.full((count, *data.kind.prediction_shape), train.target.mean())

    def _error(self, rows: Dataset, predicted: Vector) -> float:
        loss = self.setting.loss
        return float(loss.finish(loss.of(Observed.of(rows), Forecast(predicted))))

    def _gain(self, rows: Dataset, predicted: Vector, data: Dataset) -> tuple[float, float]:
        """Return the gain over the mean, and the evidence that predictions belong to their rows.

        The evidence is the gain over the same predictions on other rows, in standard errors. A
        constant that suits the loss better than the mean does, such as a median, has none.
        """
        assert isinstance(self.setting.loss, Loss)
        per_row, gain = self.setting.loss.per_row, self._error(rows, self._mean(data))
        with np.errstate(all="ignore"):
            elsewhere = np.random.default_rng(0).permutation(predicted)
            gaps = per_row(rows.response, elsewhere) - per_row(rows.response, predicted)
            signs = np.nan_to_num(np.sign(gaps))
            # An infinite loss has no size, so then only the direction counts.
            gaps = rows.weight * gaps if np.isfinite(gaps).all() else signs
            z = gaps.sum() / np.sqrt(gaps @ gaps + 1e-300)
        return gain - self._error(rows, predicted), float(z)
