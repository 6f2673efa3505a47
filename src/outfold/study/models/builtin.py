"""scikit-learn's tree, forest and nearest neighbours."""

from dataclasses import dataclass
from typing import Any, ClassVar

from outfold.engine.learner import Learner
from outfold.errors import ModelError
from outfold.estimators.builtin import BuiltinLearner, Kind
from outfold.selection.learned import with_learned_terms
from outfold.study.context import Context
from outfold.study.model import ALL_COLUMNS, OpenModel


@dataclass(eq=False, repr=False, init=False)
class _Builtin(OpenModel):
    word: ClassVar[Kind]

    family: str | None = None

    def __init__(
        self, formula: str = ALL_COLUMNS, *, family: str | None = None, **options: Any
    ) -> None:
        self.formula, self.family, self.options = formula, family, options

    def build(self, context: Context) -> Learner:
        keeps_gaps = self._takes_gaps() and context.keeps_gaps
        formula = context.formula(self.node, keeps_gaps=keeps_gaps)
        objective = context.objective(formula, self.family)
        options = self._estimator_options()
        learner = BuiltinLearner(formula, keeps_gaps, objective.family, options, self.word)
        return with_learned_terms(learner, objective)

    def _takes_gaps(self) -> bool:
        # scikit-learn's trees take gaps, unless they are monotone.
        return self.options.get("monotonic_cst") is None

    def _estimator_options(self) -> dict[str, Any]:
        return dict(self.options)


class Tree(_Builtin):
    """A decision tree.

    Args:
        formula: The response and terms, such as ``"y ~ x + z"``. By default, all columns.
        family: The response's distribution, such as ``"poisson"``. By default, the study's.
        options: Settings of scikit-learn's tree, such as ``max_depth``.
    """

    word = "tree"


class Forest(_Builtin):
    """A random forest.

    Args:
        formula: The response and terms, such as ``"y ~ x + z"``. By default, all columns.
        family: The response's distribution, such as ``"poisson"``. By default, the study's.
        options: Settings of scikit-learn's forest, such as ``n_estimators``.
    """

    word = "forest"


class KNN(_Builtin):
    """The nearest neighbours.

    Args:
        formula: The response and terms, such as ``"y ~ x + z"``. By default, all columns.
        family: The response's distribution, such as ``"poisson"``. By default, the study's.
        options: ``k``, the number of neighbours; ``scale=False``, to leave the columns
            unstandardised; and other settings of scikit-learn's estimator.
    """

    word = "knn"

    def _takes_gaps(self) -> bool:
        return False

    def _estimator_options(self) -> dict[str, Any]:
        options = dict(self.options)
        if "k" in options:
            if "n_neighbors" in options:
                raise ModelError("knn() has both k and n_neighbors, which are one. Remove one.")
            options["n_neighbors"] = options.pop("k")
        return options
