"""The columns that a study's rows must hold because of how its models are made."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap

from outfold.engine.learner import Learner, columns_of, within
from outfold.folds.scheme import Scheme
from outfold.learners.fixed import fixed_parts
from outfold.learners.selection.inner_folds import ChoosingLearner
from outfold.models.context import Context
from outfold.models.given import Given
from outfold.models.inner_rules import InnerRule
from outfold.models.lags import Lag, is_lag
from outfold.models.model import Model
from outfold.models.product import ProductLearner
from outfold.models.sweeps import expand
from outfold.terms.formula import split_formula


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
