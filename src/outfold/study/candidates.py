"""The lines of a comparison: each model, or each point of its sweep, as a learner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from outfold.base.errors import ModelError
from outfold.data.dataset import Dataset
from outfold.engine.learner import Learner, Setting, within
from outfold.learners.fixed import FixedLearner
from outfold.learners.selection.tune import check_all
from outfold.metrics.checks import require_offsets_per_unit
from outfold.models.context import Context
from outfold.models.given import GivenLearner
from outfold.models.model import Model
from outfold.models.sweeps import Variant, expand
from outfold.solvers.families import Family
from outfold.terms.conditions import require_known_levels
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
