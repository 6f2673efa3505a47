"""A table of numbers and categories, for the estimators that take factors as they are."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from outfold.arrays import Mask
from outfold.data.columns import Column, Factor, with_levels
from outfold.data.dataset import Features
from outfold.engine.fitted import Remark
from outfold.estimators.inputs import FrameStyle, Variables
from outfold.estimators.needs import Needs
from outfold.terms.nodes import columns_in

_REFUSED_IN_NAMES = re.compile(r'[\[\]<>{}":,]')


@dataclass(frozen=True, eq=False)
class CategoryInputs:
    """The variables in the user's kind of table, with the same categories in every table made.

    ``seen`` holds each factor's training levels, the commonest first.
    """

    variables: Variables
    style: FrameStyle
    needs: Needs
    categories: Mapping[str, tuple[str, ...]]
    seen: Mapping[str, tuple[str, ...]]

    @classmethod
    def learn(
        cls, variables: Variables, train: Features, style: FrameStyle, needs: Needs
    ) -> "CategoryInputs":
        """Return the inputs, with the categories of these training rows."""
        categories, seen = {}, {}
        for name, column in variables.columns(train).items():
            if isinstance(column, Factor):
                counts = np.bincount(column.codes[column.codes >= 0], minlength=len(column.levels))
                commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
                seen[name] = tuple(column.levels[code] for code in commonest)
                categories[name] = column.levels
        style = style.with_plain_types()
        if "glum" in needs.libraries and style.kind != "pandas" and seen:
            style = FrameStyle("pandas")  # glum cannot read the categories of polars 2.
        if needs.full_rank:
            types = {name: dtype for name, dtype in style.types.items() if name not in seen}
            style, categories = replace(style, types=types), seen
        return cls(variables, style, needs, categories, seen)

    def make(self, rows: Features) -> tuple[Any, tuple[Remark, ...]]:
        columns, remarks = self.variables.columns(rows), []
        sources = {variable.label: variable for variable in self.variables.formula.variables}
        for name, column in columns.items():
            if not isinstance(column, Factor):
                continue
            unseen = (with_levels(column, self.seen[name]).codes < 0) & (column.codes >= 0)
            if unseen.any():
                behind = tuple(columns_in(sources[name]))
                remarks.append(Remark("unseen_level", behind, rows.rows[unseen]))
            columns[name] = self._in_categories(name, column)
        style = self.style
        if self.needs.libraries & {"lightgbm", "xgboost"}:
            columns, style = _with_safe_names(columns, style)
        return style.make(columns, frozenset(), categorical=True), tuple(remarks)

    def _in_categories(self, name: str, factor: Factor) -> Factor:
        """Return the factor with new levels and gaps in a form that the library accepts."""
        if self.needs.libraries == {"catboost"}:
            return factor.with_missing_level() if (factor.codes < 0).any() else factor
        factor = with_levels(factor, self.categories[name])
        if not self.needs.libraries & {"glum", "catboost"}:
            return factor
        gaps: Mask = factor.codes < 0
        commonest = factor.levels.index(self.seen[name][0])
        return replace(factor, codes=np.where(gaps, commonest, factor.codes))


def _with_safe_names(
    columns: dict[str, Column], style: FrameStyle
) -> tuple[dict[str, Column], FrameStyle]:
    """Return the columns and their style, without the signs that boosters refuse in names."""
    renamed, types = dict[str, Column](), dict(style.types)
    for name, column in columns.items():
        safe = _REFUSED_IN_NAMES.sub("_", name)
        while safe != name and (safe in columns or safe in renamed):
            safe += "_"
        renamed[safe] = column
        if name in style.types:
            types[safe] = style.types[name]
    return renamed, replace(style, types=types)
