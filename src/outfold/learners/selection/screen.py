"""Keeping the terms that are most associated with the response, each on its own."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset, Features
from outfold.engine.choices import TERMS, Choices
from outfold.engine.learner import Learner, Setting, WrappingLearner
from outfold.learners.linear.cox import modelled_rows
from outfold.learners.linear.fit import learn_problem
from outfold.learners.selection.inner_folds import Chosen
from outfold.solvers.fitting.glm import fit_glm
from outfold.solvers.matrices.cells import cross_products, project
from outfold.solvers.matrices.cholesky import factorise
from outfold.solvers.objective import Objective
from outfold.terms.credibility import Residuals
from outfold.terms.encoder import Encoder, check_width
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Crossing, Formula, term_label
from outfold.terms.functions import basis_of, inputs_of
from outfold.terms.nodes import Call, Name, Node, Number

_BLOCK_CELLS = 1_000_000  # Numeric columns are scored in blocks of about 8 MB.
_NO_EVIDENCE = -1e6  # Below any normal score, so a term that explains nothing ranks last.


def on_terms(model: Learner, chosen: Iterable[int]) -> tuple[Learner, Choices]:
    """Return the model on the terms at the chosen positions, and their names."""
    formula = model.formulas[0]
    terms = [formula.terms[position] for position in sorted(chosen)]
    return model.with_formula(formula.with_terms(terms)), {TERMS: [*map(term_label, terms)]}


def fit_terms(model: Learner, chosen: Iterable[int], train: Dataset, setting: Setting) -> Chosen:
    """Return the model fitted on the terms at the chosen positions."""
    learner, choices = on_terms(model, chosen)
    return Chosen(learner.fit(train, setting), choices, learner)


@dataclass(frozen=True, eq=False)
class Screened(WrappingLearner):
    """``model`` on its ``keep`` strongest terms, by their score test against the intercept."""

    objective: Objective
    keep: int

    def check(self, data: Dataset, setting: Setting) -> None:
        # The model sees only ``keep`` terms, so its limits apply to that many.
        formula = self.formulas[0]
        self.model.with_formula(formula.with_terms(formula.terms[: self.keep])).check(data, setting)
        stand_ins: dict[Node, Node] = {
            call: _stand_in(call, data.features)
            for call in (*formula.from_response, *formula.penalised)
        }
        # Any term may be kept, so the model must also take one of each special kind.
        special = {
            call.function: term
            for term in formula.terms
            for call in term
            if isinstance(call, Call) and call in stand_ins
        }
        for term in special.values():
            self.model.with_formula(formula.with_terms([term])).check(data, setting)
        terms = formula.substitute(stand_ins).terms
        rest = [term for term in terms if _numeric_column(term, data.features) is None]
        check_width(formula.with_terms(rest), data.features)

    def batch_key(self) -> Hashable:
        return Screened, self.formulas, self.objective

    def fit(self, train: Dataset, setting: Setting) -> Chosen:
        return self.fit_together([self], train, setting)[0]

    def fit_together(
        self, candidates: Sequence[Self], train: Dataset, setting: Setting
    ) -> list[Chosen]:
        strength = associations(self.formulas[0], self.objective, train)
        # Rounding lets equal terms tie, so that the one written first is kept.
        ranked = np.argsort(-strength.round(10), kind="stable").tolist()
        return [
            fit_terms(screen.model, ranked[: screen.keep], train, setting) for screen in candidates
        ]


def associations(formula: Formula, objective: Objective, train: Dataset) -> Vector:
    """Return each term's evidence as a normal score. Among numbers it rises with |correlation|."""
    if not train.kind.predicts_one_number:
        targets = np.equal.outer(np.unique(train.response), train.response) * 1.0
        weight = train.weight
    else:
        train = modelled_rows(objective, train)
        problem = learn_problem(replace(formula, terms=(), intercept=True), objective, train)[1]
        eta = problem.with_offset(fit_glm(problem).predictor(problem.design))
        residuals = Residuals.of(objective, problem.y, problem.with_baseline(eta), problem.weight)
        targets, weight = residuals.values[None], residuals.weight
    if not weight.any():
        return np.zeros(len(formula.terms))
    weight = weight / weight.sum()
    targets = targets - (targets @ weight)[:, None]
    spreads = np.square(targets) @ weight
    if (variance := objective.family.residual_variance(train.response)) is not None:
        spreads[:] = variance
    scores = targets * weight / np.sqrt(np.maximum(spreads, 1e-300))[:, None]
    explained, freedom = np.zeros(len(formula.terms)), np.ones(len(formula.terms))
    plain = {}
    for position, term in enumerate(formula.terms):
        if (column := _numeric_column(term, train.features)) is not None:
            plain[position] = column
        else:
            alone = Formula(
                formula.response, (tuple(_stand_in(variable, train.features) for variable in term),)
            )
            explained[position], freedom[position] = _explained(
                alone, train.features, scores, weight
            )
    positions, step = list(plain), _BLOCK_CELLS // len(train) + 1
    for start in range(0, len(positions), step):
        block = positions[start : start + step]
        columns = np.array([plain[position] for position in block])
        explained[block] = _squared_correlations(columns, scores, weight)
    # The cube root of a chi-squared statistic is nearly normal, whatever its degrees of freedom.
    spread = 2 / (9 * freedom)
    strength = (np.cbrt(len(train) * explained / freedom) - 1 + spread) / np.sqrt(spread)
    return np.where(explained > 0, strength, _NO_EVIDENCE)


def _squared_correlations(columns: Matrix, scores: Matrix, weight: Vector) -> Vector:
    columns = columns - columns[:, :1]  # A constant column becomes exactly zero.
    columns -= (columns @ weight)[:, None]
    variances = np.square(columns) @ weight
    squares = np.square(scores @ columns.T).mean(axis=0)
    return np.asarray(squares / np.where(variances > 0, variances, np.inf))


def _numeric_column(term: Crossing, features: Features) -> Vector | None:
    """Return the term's values, if it is one complete column of numbers."""
    match term:
        case (Name(name),) if name not in features.incomplete:
            return None if isinstance(column := features.columns[name], Factor) else column
    return None


def _stand_in(variable: Node, features: Features) -> Node:
    """Return a variable that can show what a learned term would find, without the response."""
    kind = basis_of(variable)
    if not (isinstance(variable, Call) and kind and (kind.from_response or kind.penalised)):
        return variable
    argument, *others = inputs_of(variable)
    value = Evaluator(features).column(argument)
    if isinstance(value, Factor) or value.min() == value.max():
        return argument
    if kind.penalised:  # A few unpenalised columns show whether there is a shape to find.
        return Call(
            (argument, *others, Number(16, "16") if others else Number(5, "5")),
            "s",
            (*[""] * (1 + len(others)), "k"),
        )
    return Call.of("ns", argument, Number(4, "4"))


def _explained(
    formula: Formula, features: Features, scores: Matrix, weight: Vector
) -> tuple[float, int]:
    """Return the share of the scores' variance that a term explains, and its degrees of freedom."""
    design = Encoder.learn(formula, features)[1].design
    if not design.dense and len(design.coded) == 1 and design.coded[0].values is None:
        totals = np.bincount(codes := design.coded[0].codes, weight)
        means = np.array([np.bincount(codes, score) for score in scores])[:, totals > 0]
        explained = (np.square(means) / totals[totals > 0]).sum(axis=1).mean()
        return explained, max(means.shape[1] - 1, 1)
    factor = factorise(cross_products(design, weight)[0], design.column_shift)
    projected = project(design, scores).T
    return (projected * factor.solve(projected)).sum(axis=0).mean(), max(factor.rank - 1, 1)
