"""Trees, forests, nearest neighbours, and gradient boosting by scikit-learn or LightGBM."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, TypeAlias

from outfold.base.errors import ModelError, list_some, shorten
from outfold.data.names import Names
from outfold.engine.learner import Learner
from outfold.learners.selection.learned_terms import with_learned_terms
from outfold.learners.trees.boosting import USUAL_ROUNDS, BoostLearner, Stopping
from outfold.learners.trees.forests import TreeLearner
from outfold.learners.trees.lightgbm import LightGBMLearner, lightgbm_release
from outfold.learners.trees.lightgbm_options import read_options
from outfold.learners.trees.neighbours import NeighboursLearner
from outfold.models.context import Context
from outfold.models.model import ALL_COLUMNS, OpenModel, Sweep
from outfold.options.checks import real_number, texts, whole_number, yes_or_no
from outfold.terms.formula import Formula
from outfold.terms.nodes import Name, Node, columns_in

TermNames: TypeAlias = str | list[str] | Sweep | None


@dataclass(eq=False, repr=False, init=False)
class _Builtin(OpenModel):
    family: str | None = None

    def __init__(
        self, formula: str = ALL_COLUMNS, *, family: str | None = None, **options: Any
    ) -> None:
        self.formula, self.family, self.options = formula, family, options


class _Trees(_Builtin):
    word: ClassVar[Literal["tree", "forest"]]

    def build(self, context: Context) -> Learner:
        # scikit-learn's trees take gaps, unless they are monotone.
        keeps_gaps = self.options.get("monotonic_cst") is None and context.keeps_gaps
        formula = context.formula(self.node, keeps_gaps=keeps_gaps)
        objective = context.objective(formula, self.family)
        learner = TreeLearner(formula, keeps_gaps, objective.family, dict(self.options), self.word)
        return with_learned_terms(learner, objective)


class Tree(_Trees):
    """A decision tree.

    Args:
        formula: The response and terms, such as ``"y ~ x + z"``. By default, all columns.
        family: The response's distribution, such as ``"poisson"``. By default, the study's.
        options: Settings of scikit-learn's tree, such as ``max_depth``.
    """

    word = "tree"


class Forest(_Trees):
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

    def build(self, context: Context) -> Learner:
        formula, options = context.formula(self.node), dict(self.options)
        objective = context.objective(formula, self.family)
        if "k" in options:
            if "n_neighbors" in options:
                raise ModelError("knn() has both k and n_neighbors, which are one. Remove one.")
            options["n_neighbors"] = options.pop("k")
        learner = NeighboursLearner(formula, False, objective.family, options)
        return with_learned_terms(learner, objective)


@dataclass(eq=False, repr=False, init=False)
class Boost(OpenModel):
    """Histogram gradient boosting, stopped early unless ``max_iter`` is given.

    Args:
        formula: The response and terms, such as ``"y ~ x + z"``. By default, all columns.
        family: The response's distribution, such as ``"poisson"``. By default, the study's.
        increasing: Numeric terms in which the prediction may never fall.
        decreasing: Numeric terms in which it may never rise.
        options: Settings of scikit-learn's booster, such as ``learning_rate``.
    """

    word = "boost"

    family: str | None = None
    increasing: TermNames = None
    decreasing: TermNames = None

    def __init__(
        self,
        formula: str = ALL_COLUMNS,
        *,
        family: str | None = None,
        increasing: TermNames = None,
        decreasing: TermNames = None,
        **options: Any,
    ) -> None:
        self.formula, self.family, self.options = formula, family, options
        self.increasing, self.decreasing = increasing, decreasing

    def build(self, context: Context) -> Learner:
        options = dict(self.options)
        formula = context.formula(self.node, keeps_gaps=context.keeps_gaps)
        objective = context.objective(formula, self.family)
        directions = _directions(self, formula, context.names)
        if directions and options.get("monotonic_cst") is not None:
            raise ModelError(
                "boost() has monotonic_cst beside increasing or decreasing. Remove it."
            )
        rounds, stopping = _take_rounds(options, "max_iter", "n_iter_no_change")
        learner = BoostLearner(
            formula, context.keeps_gaps, objective.family, options, rounds, stopping, directions
        )
        return with_learned_terms(learner, objective)


@dataclass(eq=False, repr=False, init=False)
class LightGBM(OpenModel):
    """LightGBM with the family's objective, stopped early unless ``n_estimators`` is given.

    Args:
        formula: The response and terms, such as ``"y ~ x + z"``. By default, all columns.
        start: A model to boost on top of, which is fitted to the same rows.
        family: The response's distribution, such as ``"poisson"``. By default, the study's.
        increasing: Numeric terms in which the prediction may never fall.
        decreasing: Numeric terms in which it may never rise.
        options: LightGBM's settings, such as ``num_leaves``.
    """

    word = "lightgbm"
    part_names = ("formula", "start")

    start: Any = None
    family: str | None = None
    increasing: TermNames = None
    decreasing: TermNames = None

    def __init__(
        self,
        formula: str = ALL_COLUMNS,
        *,
        start: Any = None,
        family: str | None = None,
        increasing: TermNames = None,
        decreasing: TermNames = None,
        **options: Any,
    ) -> None:
        self.formula, self.start, self.family, self.options = formula, start, family, options
        self.increasing, self.decreasing = increasing, decreasing

    @property
    def parts(self) -> tuple[Any, ...]:
        return (self.formula,) if self.start is None else (self.formula, self.start)

    def arguments(self) -> list[str]:
        arguments = super().arguments()
        if self.start is not None:
            arguments[1] = f"start={arguments[1]}"
        return arguments

    def build(self, context: Context) -> Learner:
        formula = context.formula(self.node, keeps_gaps=context.keeps_gaps)
        objective = context.objective(formula, self.family)
        directions = _directions(self, formula, context.names)
        options = read_options(dict(self.options))
        rounds, stopping = _take_rounds(
            options, "num_iterations", "early_stopping_round", patience_asks=True
        )
        start = None if self.start is None else self.start.build(context)
        if start is not None:
            if formula.scale is not None:
                raise ModelError(
                    f"start= predicts {formula.response!r}, not its {formula.scale.function}. "
                    "Remove that, and use family=gamma."
                )
            # An offset that the two share is already in the start's predictions.
            applied = start.formulas[0].offsets
            offsets = tuple(offset for offset in formula.offsets if offset not in applied)
            formula = replace(formula, offsets=offsets)
        learner = LightGBMLearner(
            formula,
            context.keeps_gaps,
            objective.family,
            options,
            rounds,
            stopping,
            directions,
            start,
            lightgbm_release(),
        )
        return with_learned_terms(learner, objective)


def _take_rounds(
    options: dict[str, Any], rounds_name: str, patience_name: str, *, patience_asks: bool = False
) -> tuple[int | None, Stopping | None]:
    """Return the number of rounds, if it is fixed or capped, and how to stop early, if at all.

    The options that say so are removed. With ``patience_asks``, giving a patience asks for early
    stopping, as it does in LightGBM.
    """
    rounds = options.pop(rounds_name, None)
    if rounds is not None:
        rounds = whole_number(rounds, rounds_name, 1)
    asked = options.pop("early_stopping", None)
    patience = options.pop(patience_name, None)
    share = options.pop("validation_fraction", None)
    if asked is None:
        stops = rounds is None or (patience_asks and patience is not None)
    else:
        stops = asked == "auto" or yes_or_no(asked, "early_stopping")
    if not stops:
        return rounds or USUAL_ROUNDS, None
    stopping = Stopping()
    if patience is not None:
        stopping = replace(stopping, patience=whole_number(patience, patience_name, 1))
    if share is not None:
        stopping = replace(stopping, share=real_number(share, "validation_fraction", 1e-6))
    return rounds, stopping


def _directions(booster: Boost | LightGBM, formula: Formula, names: Names) -> dict[str, int]:
    """Return 1 for each term that is named as increasing, and -1 for each named as decreasing."""
    directions, monotone = dict[str, int](), list[Node]()
    for option, sign in (("increasing", 1), ("decreasing", -1)):
        listed = getattr(booster, option)
        for text in () if listed is None else texts(listed, option):
            variable = _find_term(str(text), option, formula, names)
            if directions.setdefault(variable.label, sign) != sign:
                raise ModelError(
                    f"{variable.label!r} is named as both increasing and decreasing. Remove one."
                )
            monotone.append(variable)
    for variable in monotone:
        _require_no_other_term(variable, formula, directions)
    return directions


def _find_term(text: str, option: str, formula: Formula, names: Names) -> Node:
    single = {term[0].label: term[0] for term in formula.terms if len(term) == 1}
    if (variable := single.get(names.find(text) or text)) is None:
        raise ModelError(
            f"{option} names {shorten(text)!r}, which is not a term of the formula. "
            f"Name one of {list_some(single, 12)}."
        )
    return variable


def _require_no_other_term(variable: Node, formula: Formula, directions: dict[str, int]) -> None:
    """Refuse a monotone column that also enters a free term, through which it could turn back."""
    if not isinstance(variable, Name):
        return
    for term, label in zip(formula.terms, formula.labels, strict=True):
        reads_it = any(variable.name in columns_in(node) for node in term)
        if reads_it and label not in directions:
            raise ModelError(
                f"{variable.name!r} cannot be kept monotone while it is also in {label}. "
                "Remove that term: the trees find curves and interactions themselves."
            )
