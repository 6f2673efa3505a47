"""Choosing the form in which the user's estimator or function receives ``X``."""

from dataclasses import dataclass, replace

from outfold.data.columns import Factor
from outfold.data.dataset import Dataset
from outfold.errors import ModelError
from outfold.estimators.categories import CategoryInputs
from outfold.estimators.inputs import (
    MOST_CODES,
    Encoding,
    FrameStyle,
    Inputs,
    KernelInputs,
    Layout,
    MatrixInputs,
    RawInputs,
    Variables,
)
from outfold.estimators.needs import Needs
from outfold.estimators.stored import StoredInputs
from outfold.terms.encoder import check_width
from outfold.terms.formula import Formula


@dataclass(frozen=True, eq=False)
class Feed:
    """What the model needs, and what the user gave.

    With no ``encoding``, only what the model cannot take is encoded. ``as_given`` says that the
    user passed ``X`` and ``y`` and wrote no formula, and ``input_rows`` how many rows ``X`` had.
    """

    encoding: Encoding | None
    needs: Needs
    style: FrameStyle
    input_rows: int
    as_given: bool = False
    stored: StoredInputs | None = None

    def learn(self, formula: Formula, train: Dataset, *, keeps_gaps: bool) -> Inputs:
        """Return the inputs for these training rows."""
        if not self.needs.pairwise:
            return self.stored or self._from_table(formula, train, keeps_gaps)
        variables = Variables.learn(formula, train.features, keeps_gaps=keeps_gaps)
        whole_rows = self.stored or RawInputs(variables, FrameStyle("numpy"))
        return KernelInputs(whole_rows, train.features.rows)

    def check(self, formula: Formula, data: Dataset, *, keeps_gaps: bool) -> list[str]:
        """Refuse columns that cannot be put in the model's form. Return their names."""
        width = self.stored.matrix.shape[1] if self.stored else len(formula.terms)
        if self.needs.pairwise and width != self.input_rows:
            raise ModelError(
                f"A precomputed kernel or distance needs a column for each of the "
                f"{self.input_rows:,} rows, and X has {width:,}. Pass the square matrix."
            )
        if self.stored is None and not self.needs.pairwise:
            if self._choose_encoding(formula, data, keeps_gaps) != "raw":
                check_width(formula, data.features)
            else:
                inputs = self._from_table(formula, data, keeps_gaps)
                inputs.make(data.features.take(slice(1)))
                if isinstance(inputs, CategoryInputs) and not self.as_given:
                    check_width(formula, data.features)
        return [variable.label for variable in formula.variables]

    def _choose_encoding(self, formula: Formula, train: Dataset, keeps_gaps: bool) -> Encoding:
        needs = self.needs
        if self.encoding is not None:
            return self.encoding
        if self._wants_users_table():
            return "raw"
        if not (self.as_given or needs.most_levels) or any(len(term) > 1 for term in formula.terms):
            return "onehot"
        variables = Variables.learn(formula, train.features, keeps_gaps=keeps_gaps)
        columns = variables.columns(train.features).values()
        levels = [len(column.levels) for column in columns if isinstance(column, Factor)]
        return "raw" if not levels or 0 < needs.most_levels >= max(levels) else "onehot"

    def _wants_users_table(self) -> bool:
        return self.needs.picks_columns or (self.as_given and self.needs.starts_unfamiliar)

    def _from_table(self, formula: Formula, train: Dataset, keeps_gaps: bool) -> Inputs:
        needs, encoding = self.needs, self._choose_encoding(formula, train, keeps_gaps)
        if encoding != "raw":
            most_codes = MOST_CODES if encoding == "ordinal" else None
            return MatrixInputs.learn(formula, train, most_codes=most_codes, keeps_gaps=keeps_gaps)
        variables = Variables.learn(formula, train.features, keeps_gaps=keeps_gaps)
        style = self.style
        if not keeps_gaps:  # A median need not be a whole number.
            filled = train.features.incomplete - train.features.dates
            types = {name: dtype for name, dtype in style.types.items() if name not in filled}
            style = replace(style, types=types)
        if self._wants_users_table() or (self.encoding == "raw" and not needs.most_levels):
            return RawInputs(variables, style, needs.shape, needs.any_takes_categories)
        return CategoryInputs.learn(variables, train.features, style, needs)


def layout_of(inputs: Inputs) -> Layout | None:
    """Return the terms behind the columns of ``X``; None if it is the user's own matrix."""
    if isinstance(inputs, MatrixInputs):
        return inputs.layout
    return inputs.variables.layout if isinstance(inputs, RawInputs | CategoryInputs) else None
