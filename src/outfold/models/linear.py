"""Generalised linear models, plain and penalised."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from outfold.base.errors import ModelError, list_some, shorten
from outfold.engine.learner import Learner
from outfold.learners.linear.elastic_net import NetLearner
from outfold.learners.linear.glm import GlmLearner
from outfold.learners.selection.learned_terms import with_learned_terms
from outfold.learners.selection.tune import RULES, TunedPenalty
from outfold.models.context import Context
from outfold.models.model import FormulaModel, Sweep
from outfold.options.checks import one_of, real_number, texts, yes_or_no
from outfold.solvers.penalty import Mix
from outfold.terms.formula import Crossing, Formula
from outfold.terms.nodes import Name
from outfold.terms.syntax import parse


@dataclass(eq=False, repr=False)
class GLM(FormulaModel):
    """An unpenalised GLM.

    Args:
        formula: The response and terms, such as ``"y ~ x + z"``. By default, all columns.
        family: The response's distribution, such as ``"poisson"``. By default, the study's.
        link: The link, such as ``"log"``. By default, the family's.
    """

    word = "glm"

    family: str | Sweep | None = None
    link: str | Sweep | None = None

    def __repr__(self) -> str:
        formula, *changed = self.arguments()
        return super().__repr__() if changed else formula

    def build(self, context: Context) -> Learner:
        formula = context.formula(self.node)
        objective = context.linear_objective(formula, self.family, self.link)
        return with_learned_terms(GlmLearner(formula, objective), objective)


@dataclass(eq=False, repr=False)
class ElasticNet(FormulaModel):
    """A GLM with a mix of the lasso's penalty and ridge's.

    Args:
        formula: The response and terms, such as ``"y ~ x + z"``. By default, all columns.
        l1_ratio: The lasso's share of the penalty, from 0 to 1.
        penalty: The penalty's strength. By default, it is tuned in each fold.
        rule: ``"min"`` takes the lowest inner error, and ``"one_se"`` the simplest candidate
            within one standard error of it.
        folds: The inner folds: a number, or a scheme. By default, 5 of the study's kind.
        standardize: Whether each column is penalised as if it had unit variance.
        free: The terms that are not penalised, such as ``["age"]``.
        family: The response's distribution, such as ``"poisson"``. By default, the study's.
        link: The link, such as ``"log"``. By default, the family's.
    """

    word = "elastic_net"
    term_settings = ("free",)

    l1_ratio: float | Sweep | set[float] = 0.5
    penalty: float | Sweep | set[float] | None = None
    rule: str = "min"
    _: KW_ONLY
    folds: Any = None
    standardize: bool = True
    free: str | Sequence[str] | None = None
    family: str | None = None
    link: str | None = None

    def build(self, context: Context) -> Learner:
        formula = context.formula(self.node)
        objective = context.linear_objective(formula, self.family, self.link)
        ratio = real_number(self.l1_ratio, "l1_ratio", 0, 1)
        mix = Mix(ratio, yes_or_no(self.standardize, "standardize"))
        rule = one_of(self.rule, "rule", RULES)
        free = _free_terms(self.free, formula, context)
        if self.penalty is None:
            net = NetLearner(formula, objective, mix, 0.0, free)
            return TunedPenalty(net, context.inner_folds(self.folds), rule)
        penalty = real_number(self.penalty, "penalty", 0, 1e100)
        net = NetLearner(formula, objective, mix, penalty, free)
        return with_learned_terms(net if penalty else GlmLearner(formula, objective), objective)


@dataclass(eq=False, repr=False)
class Lasso(ElasticNet):
    """A GLM whose penalty on absolute coefficients sets some of them to zero.

    Args:
        formula: The response and terms, such as ``"y ~ x + z"``. By default, all columns.
        penalty: The penalty's strength. By default, it is tuned in each fold.
        rule: ``"min"`` takes the lowest inner error, and ``"one_se"`` the simplest candidate
            within one standard error of it.
        folds: The inner folds: a number, or a scheme. By default, 5 of the study's kind.
        standardize: Whether each column is penalised as if it had unit variance.
        free: The terms that are not penalised, such as ``["age"]``.
        family: The response's distribution, such as ``"poisson"``. By default, the study's.
        link: The link, such as ``"log"``. By default, the family's.
    """

    word = "lasso"

    l1_ratio: float = field(default=1.0, init=False)


@dataclass(eq=False, repr=False)
class Ridge(ElasticNet):
    """A GLM whose penalty on squared coefficients shrinks them all.

    Args:
        formula: The response and terms, such as ``"y ~ x + z"``. By default, all columns.
        penalty: The penalty's strength. By default, it is tuned in each fold.
        rule: ``"min"`` takes the lowest inner error, and ``"one_se"`` the simplest candidate
            within one standard error of it.
        folds: The inner folds: a number, or a scheme. By default, 5 of the study's kind.
        standardize: Whether each column is penalised as if it had unit variance.
        free: The terms that are not penalised, such as ``["age"]``.
        family: The response's distribution, such as ``"poisson"``. By default, the study's.
        link: The link, such as ``"log"``. By default, the family's.
    """

    word = "ridge"

    l1_ratio: float = field(default=0.0, init=False)


def _free_terms(listed: Any, formula: Formula, context: Context) -> tuple[Crossing, ...]:
    """Return the terms that ``free`` lists, with the flag of any filled number among them."""
    if listed is None:
        return ()
    in_formula, free = {*map(frozenset, formula.terms)}, list[Crossing]()
    for text in texts(listed, "free"):
        if not isinstance(text, str):
            raise ModelError(f"free must list terms as text, such as ['age'], not {text!r}.")
        column = context.names.find(text)
        terms = context.formula(parse(text) if column is None else Name(column)).terms
        if not (terms and in_formula.issuperset(map(frozenset, terms))):
            raise ModelError(
                f"free names {shorten(text)!r}, which is not a term of the formula. "
                f"Name one of {list_some(formula.labels, 12)}."
            )
        free += terms
    return tuple(free)
