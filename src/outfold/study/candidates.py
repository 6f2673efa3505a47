"""The lines of a comparison, each as a learner, and the extra columns that their models need."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap

from outfold.base.errors import ModelError
from outfold.data.dataset import Dataset
from outfold.engine.learner import Learner, Setting, columns_of, within
from outfold.folds.scheme import Scheme
from outfold.learners.fixed import FixedLearner, fixed_parts
from outfold.learners.selection.inner_folds import ChoosingLearner
from outfold.learners.selection.tune import check_all
from outfold.metrics.checks import require_offsets_per_unit
from outfold.models.context import Context
from outfold.models.given import Given, GivenLearner
from outfold.models.inner_rules import InnerRule
from outfold.models.lags import Lag, is_lag
from outfold.models.model import Model
from outfold.models.product import ProductLearner
from outfold.models.sweeps import Variant, expand
from outfold.solvers.families import Family
from outfold.terms.conditions import require_known_levels
from outfold.terms.formula import split_formula
from outfold.terms.nodes import Node
from outfold.terms.syntax import check_sweep_size


@dataclass(frozen=True, eq=False)
class Candidate:
    """One line of the comparison. ``parent`` is the name of the model that it was swept from."""

    name: str
    parent: str
    variant: Variant
    learner: Learner


def build_candidates(models: Mapping[str, Model], context: Context) -> tuple[Candidate, ...]:
    """Return a candidate for each model, or for each combination of its sweeps."""
    variants = []
    for name, model in models.items():
        variants += [(name, variant) for variant in expand(model)]
        check_sweep_size(len(variants))
    candidates = tuple(
        Candidate(name + variant.suffix, name, variant, variant.model.build(context))
        for name, variant in variants
    )
    if len({candidate.name for candidate in candidates}) < len(candidates):
        raise ModelError("A model has the same name as a candidate in a sweep. Rename it.")
    return candidates


def require_fittable(
    candidates: Sequence[Candidate], family: Family, data: Dataset, setting: Setting
) -> None:
    """Refuse a candidate whose terms, offsets or settings do not suit the rows."""
    learners = [candidate.learner for candidate in candidates]
    for formula in dict.fromkeys(formula for learner in learners for formula in learner.formulas):
        for variable in formula.variables:
            require_known_levels(variable, data.features)
    if family.default_link == "log":
        require_offsets_per_unit(_offsets_to_rates(candidates), data)
    check_all(learners, data, setting)


def _offsets_to_rates(candidates: Sequence[Candidate]) -> list[Node]:
    """Return the distinct offsets of the models that are fitted."""
    parts = (part for candidate in candidates for part in within(candidate.learner))
    fitted = (
        part for part in parts if not (part.parts or isinstance(part, GivenLearner | FixedLearner))
    )
    formulas = (formula for part in fitted for formula in part.formulas)
    return list(dict.fromkeys(offset for formula in formulas for offset in formula.offsets))


@dataclass(frozen=True)
class ExtraColumns:
    """What some models read besides their response and the table's own predictors."""

    lags: Mapping[str, Lag]
    """The lagged columns that must be made, by name."""
    outcomes: frozenset[str]
    """The columns besides the response that a part of a model predicts."""
    markers: frozenset[str]
    """Those ``outcomes``, and the columns that inner fold schemes read."""

    @classmethod
    def of(
        cls, models: Iterable[Model], learners: Sequence[Learner], context: Context
    ) -> "ExtraColumns":
        """Return the extra columns of the ``learners``, which were built from the ``models``."""
        written = {lag.label: lag for model in models for lag in _written_lags(model, context)}
        trained = (
            lag for learner in learners for part in fixed_parts(learner) for lag in part.lags
        )
        written |= {lag.label: lag for lag in starmap(Lag, trained)}
        predictors = set(columns_of(learners))  # A random search may skip some values of a sweep.
        parts = [part for learner in learners for part in within(learner)]
        outcomes = {part.claims.column for part in parts if isinstance(part, ProductLearner)}
        inner_folds = [
            part.folds for part in parts if isinstance(part, ChoosingLearner | InnerRule)
        ]
        schemes = [folds for folds in inner_folds if isinstance(folds, Scheme)]
        return cls(
            {name: lag for name, lag in written.items() if name in predictors},
            frozenset(outcomes),
            frozenset(outcomes.union(*(scheme.markers() for scheme in schemes))),
        )


def _written_lags(model: Model, context: Context) -> Iterator[Lag]:
    """Yield each lag that a model reads, at every value of any sweep in it."""
    if isinstance(model, Given) and model.lag is not None:
        yield Lag.of(model.lag, context.names, context.roles)
    for part in model.parts:
        if isinstance(part, Model):
            yield from _written_lags(part, context)
            continue
        for call in filter(is_lag, split_formula(part)[1].walk()):
            for variant in expand(call):
                yield Lag.of(variant.model, context.names, context.roles)
