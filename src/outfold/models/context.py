"""What a model needs to know about its study in order to become a learner."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from outfold.base.errors import DataError, ModelError
from outfold.data.dataset import Roles
from outfold.data.names import Names
from outfold.data.prepare import missing_flag
from outfold.data.table import Table
from outfold.folds.scheme import Inputs
from outfold.learners.external.inputs import StoredInputs
from outfold.learners.external.table_inputs import FrameStyle
from outfold.learners.selection.inner_folds import InnerFolds
from outfold.models.lags import Lag, is_lag
from outfold.models.spelling import read_family, read_scheme
from outfold.solvers.families import Family
from outfold.solvers.objective import COX, Link, Objective
from outfold.terms.formula import Formula, build_formula, read_response, split_formula
from outfold.terms.left_side import Survival
from outfold.terms.nodes import Name, Node, columns_in
from outfold.terms.typed_values import TypedValues


@dataclass(frozen=True, eq=False)
class Context:
    """The study's columns, roles and family. Building a model only reads them."""

    names: Names
    roles: Roles
    family: Family
    dot: tuple[str, ...]
    """The columns that ``.`` stands for."""
    style: FrameStyle
    incomplete: frozenset[str] = frozenset()
    """The numeric columns whose gaps are filled."""
    keeps_gaps: bool = False
    """Whether a model that handles missing predictors is to receive them."""
    seed: int = 0
    table: Table = field(default_factory=lambda: Table(pl.DataFrame()))
    labels: Mapping[str, Any] = field(default_factory=dict)
    """The response's own value for each class."""
    has_x_and_y: bool = False
    """Whether the user passed a frame or an array, and the response's values beside it."""
    is_texts: bool = False
    """Whether that ``X`` was one list of texts."""
    stored: StoredInputs | None = None
    """That ``X``, if no table can hold it."""
    splitter_inputs: Inputs | None = None
    """The way to the arguments of a user's splitter."""
    exposure_counts_claims: bool = False
    """Whether the model is the size in a product, whose exposure is the count."""
    survival: Survival | None = None
    """The response, if it is a time to an event."""
    horizon: float | None = None
    """The time by which its risk is predicted."""
    _formulas: dict[Node, Formula] = field(default_factory=dict, init=False)
    """Each formula that has been built, since a sweep may ask for one thousands of times."""

    @property
    def response(self) -> str:
        """The response as ``--response`` would name it."""
        return str(self.survival or self.roles.response)

    def formula(
        self, node: Node, *, keeps_gaps: bool = False, takes_stored: bool = False
    ) -> Formula:
        """Return the formula on the study's columns, with a flag for each column that is filled.

        A model that ``keeps_gaps`` has only the columns of its learned terms filled.
        """
        if (formula := self._formulas.get(node)) is None:
            formula = self._formulas[node] = self._build(node)
        if self.stored is not None and formula.terms and not takes_stored:
            raise DataError(
                f"X is sparse or has over two dimensions (shape {self.stored.matrix.shape}), so "
                "only an estimator or a function can take it. Pass a dense matrix of rows by "
                "columns."
            )
        if not self.incomplete:
            return formula
        filled = formula.columns
        if keeps_gaps:
            filled = tuple(name for call in formula.from_response for name in columns_in(call))
        flags = [missing_flag(name) for name in dict.fromkeys(filled) if name in self.incomplete]
        if taken := [flag for flag in flags if flag in self.names.columns]:
            raise ModelError(f"--missing fill needs the name {taken[0]!r} for a flag. Rename it.")
        return formula.with_terms([*formula.terms, *((Name(flag),) for flag in flags)])

    def has_gaps(self, name: str) -> bool:
        """Return whether the input has a column of this name with a value missing."""
        if name not in self.names.columns:
            return False
        column = self.table.column(name)
        return column.has_nulls() or (column.dtype.is_float() and column.is_nan().any())

    def _build(self, node: Node) -> Formula:
        left, right = split_formula(node)
        scale = None if left is None else read_response(left)[1]
        lag_sources: dict[str, str] = {}

        def lag_as_column(part: Node) -> Node | None:
            if not is_lag(part):
                return None
            lag = Lag.of(part, self.names, self.roles)
            lag_sources[lag.label] = lag.column
            return Name(lag.label)

        def resolve(name: str) -> str:
            return name if name in lag_sources else self.names.resolve(name)

        right = right.rewrite(lag_as_column)
        formula = build_formula(
            right, self.roles.response, scale, resolve, self.dot, self.table.frame
        )
        formula = TypedValues(self.table, lag_sources).formula(formula)
        if self.survival is not None:  # As in R, the baseline hazard is an intercept in any case.
            formula = replace(formula, intercept=True)
        for offset in formula.offsets:
            if list(columns_in(offset)) == [self.roles.exposure]:
                raise ModelError(
                    f"offset({offset}) would count the exposure {self.roles.exposure!r} twice. "
                    "Remove the offset: --exposure already handles it."
                )
        return formula

    def objective(self, formula: Formula, family: Any = None, link: Any = None) -> Objective:
        """Return the model's family and link. A transformed response means least squares."""
        fitted_by = self.family if family is None else read_family(family)
        if formula.scale is not None:
            if link is not None or (family is not None and fitted_by.power != 0):
                raise ModelError(
                    f"{formula.scale.spell(formula.response)} is fitted by least squares, so it "
                    f"takes no family or link. To use one, model {formula.response} itself."
                )
            fitted_by = Family()
        return Objective(
            fitted_by, Link(fitted_by.default_link if link is None else str(link).lower())
        )

    def linear_objective(self, formula: Formula, family: Any = None, link: Any = None) -> Objective:
        """Return the ``objective`` of a sum of terms, which for a time to an event is Cox's."""
        if self.survival is None:
            return self.objective(formula, family, link)
        if family is not None or link is not None:
            raise ModelError(
                f"A linear model of {self.survival} is Cox's, which takes no family or link. "
                "Remove it."
            )
        return COX

    def inner_folds(self, folds: Any) -> InnerFolds:
        """Return the folds that a wrapper asks for. A bare number keeps the study's kind."""
        if folds is None:
            return None
        scheme = read_scheme(folds).resolve(self.names.resolve)
        if str(folds).isdecimal():
            return int(folds)
        if not scheme.splits_any_rows:
            raise ModelError("Inner folds cannot be a list of rows. Give a number or a scheme.")
        return scheme.seeing(self.splitter_inputs)
