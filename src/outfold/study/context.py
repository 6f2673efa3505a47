"""What a model needs to know about its study in order to become a learner."""

from dataclasses import dataclass, field, replace
from typing import Any

from outfold.data.dataset import Roles
from outfold.data.names import Names
from outfold.data.prepare import missing_flag
from outfold.errors import ModelError
from outfold.estimators.inputs import FrameStyle
from outfold.folds.scheme import Scheme
from outfold.folds.shuffled import KFold
from outfold.folds.splitter import Splitter
from outfold.selection.inner import InnerFolds
from outfold.solvers.families import Family
from outfold.solvers.links import Link
from outfold.solvers.objective import Objective
from outfold.study.spelling import read_family, read_scheme
from outfold.terms.formula import Formula, build_formula, read_response, split_formula
from outfold.terms.nodes import Name, Node, columns_in


@dataclass(eq=False)
class Context:
    """``dot`` lists the columns that ``.`` stands for, and ``incomplete`` the filled numbers."""

    names: Names
    roles: Roles
    family: Family
    dot: tuple[str, ...]
    style: FrameStyle
    incomplete: frozenset[str] = frozenset()
    markers: set[str] = field(default_factory=set)
    """The columns that inner fold schemes read, gathered as models are built."""
    _formulas: dict[Node, Formula] = field(default_factory=dict, init=False)

    def formula(self, node: Node) -> Formula:
        """Return the formula on the study's columns."""
        if (formula := self._formulas.get(node)) is None:
            formula = self._formulas[node] = self._build(node)
        return formula

    def _build(self, node: Node) -> Formula:
        left, right = split_formula(node)
        logged = left is not None and read_response(left)[1]
        formula = build_formula(right, self.roles.response, logged, self.names.resolve, self.dot)
        for offset in formula.offsets:
            if self.roles.exposure in columns_in(offset):
                raise ModelError(
                    f"offset({offset}) would count the exposure {self.roles.exposure!r} twice. "
                    "Remove the offset: --exposure already handles it."
                )
        flagged = [missing_flag(name) for name in formula.columns if name in self.incomplete]
        for taken in self.names.columns.keys() & flagged:
            raise ModelError(f"--missing fill needs the name {taken!r} for a flag. Rename it.")
        flags = tuple((Name(name),) for name in flagged)
        return replace(formula, terms=formula.terms + flags) if flags else formula

    def objective(self, formula: Formula, family: Any = None, link: Any = None) -> Objective:
        """Return the model's family and link. A logged response means least squares."""
        own = self.family if family is None else read_family(family)
        if formula.log_response:
            if link is not None or (family is not None and own.power != 0):
                raise ModelError(
                    f"log({formula.response}) is fitted by least squares, so it takes no family "
                    f"or link. To use one, model {formula.response} itself."
                )
            own = Family()
        return Objective(own, Link(own.default_link if link is None else str(link).lower()))

    def inner_folds(self, folds: Any) -> InnerFolds:
        """Return the folds that a wrapper asks for. A bare number keeps the study's kind."""
        if folds is None:
            return None
        scheme = read_scheme(folds).resolve(self.names.resolve)
        if not isinstance(folds, Scheme) and str(folds).isdecimal() and isinstance(scheme, KFold):
            return scheme.k
        if isinstance(scheme, Splitter) and not scheme.splits_any_rows:
            raise ModelError("Inner folds cannot be a list of rows. Give a number or a scheme.")
        self.markers.update(scheme.markers())
        return scheme
