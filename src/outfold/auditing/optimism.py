"""How much lower the error looks when a model selects, bands or tunes once, on all rows."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from outfold.auditing.schema import Optimism
from outfold.auditing.variants import VariantRunner
from outfold.data.dataset import Dataset
from outfold.engine.fitted import Fitted, Scaled
from outfold.engine.learner import Learner
from outfold.engine.refit import describe_error
from outfold.estimators.estimator import EstimatorLearner
from outfold.estimators.external import ExternalFit, ExternalLearner
from outfold.linear.glm import GlmLearner
from outfold.linear.net import NetLearner
from outfold.models.cap import Capped
from outfold.models.given import GivenLearner
from outfold.models.product import ProductFit, ProductLearner
from outfold.selection.inner import Chosen
from outfold.selection.learned import LearnedFit
from outfold.study.plan import Study
from outfold.study.schema import Note
from outfold.terms.formula import Formula
from outfold.terms.nodes import Name, Node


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
    if isinstance(learner, Capped | ProductLearner):
        return any(map(_chooses, learner.parts))
    if isinstance(learner, EstimatorLearner):
        return _searches(learner.estimator) or _supervised_steps(learner.estimator) > 0
    return not isinstance(learner, GlmLearner | NetLearner | ExternalLearner | GivenLearner)


def _searches(estimator: Any) -> bool:
    return hasattr(estimator, "param_grid") or hasattr(estimator, "param_distributions")


def _supervised_steps(estimator: Any) -> int:
    """Return how many of a pipeline's steps lead up to its last selector or target encoder."""
    steps = [step for _, step in getattr(estimator, "steps", ())[:-1]]
    learns = [hasattr(s, "get_support") or type(s).__name__ == "TargetEncoder" for s in steps]
    return max((at + 1 for at, is_supervised in enumerate(learns) if is_supervised), default=0)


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
        learner, data, inner = _unwrapped_product(learner, fitted, data)
        steps += inner
    elif isinstance(learner, EstimatorLearner) and isinstance(fitted, ExternalFit):
        learner = replace(learner, estimator=_settled(fitted.estimator, steps))
    return learner, data, list(dict.fromkeys(steps))


def _unwrapped_product(
    learner: ProductLearner, fitted: ProductFit, data: Dataset
) -> tuple[Learner, Dataset, list[str]]:
    """Return ``_unwrapped`` of both parts. Each may have learned its own column of one name."""
    count, for_count, steps = _unwrapped(learner.count, fitted.count, data)
    size, for_size, more = _unwrapped(learner.size, fitted.size, data)
    columns = for_size.features.columns
    names = {name: f"size: {name}" for name in columns if name not in data.features.columns}
    if names:
        size = size.with_formula(_renamed(size.formulas[0], names))
    features = for_count.features.with_columns({new: columns[old] for old, new in names.items()})
    steps = [f"count: {step}" for step in steps] + [f"size: {step}" for step in more]
    return replace(learner, count=count, size=size), replace(data, features=features), steps


def _renamed(formula: Formula, names: Mapping[str, str]) -> Formula:
    def rename(node: Node) -> Node | None:
        return Name(names[node.name]) if isinstance(node, Name) and node.name in names else None

    renamed = formula.substitute({one: one.rewrite(rename) for one in formula.variables})
    return replace(renamed, offsets=tuple(one.rewrite(rename) for one in formula.offsets))


def _settled(estimator: Any, steps: list[str]) -> Any:
    """Return a fitted search's winner, with a pipeline's supervised steps frozen; name them."""
    if _searches(estimator):
        steps += list(estimator.best_params_)
        estimator = estimator.best_estimator_
    if count := _supervised_steps(estimator):
        from sklearn.frozen import FrozenEstimator

        done, rest = estimator.steps[:count], estimator.steps[count:]
        steps += [name for name, _ in done]
        frozen = [(n, FrozenEstimator(s) if hasattr(s, "fit") else s) for n, s in done]
        estimator = type(estimator)([*frozen, *rest])
    return estimator
