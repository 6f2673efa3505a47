"""Columns that one fold has learned from the response, such as bands."""

from dataclasses import dataclass, field, replace
from typing import Any

from outfold.data.dataset import Dataset, Features
from outfold.stored import Stored
from outfold.terms.basis import Basis
from outfold.terms.evaluate import Evaluator
from outfold.terms.nodes import Call, Name, Node


@dataclass(frozen=True, eq=False)
class LearnedColumns(Stored):
    """``learned`` has the basis of each of the ``calls``, and any median that their inputs need.

    Each call gives a column that is named by its text.
    """

    calls: tuple[Call, ...] = ()
    learned: dict[Node, Any] = field(default_factory=dict)

    def with_basis(self, call: Call, basis: Basis) -> "LearnedColumns":
        """Return the columns with one added or replaced."""
        return LearnedColumns(
            tuple(dict.fromkeys((*self.calls, call))), {**self.learned, call: basis}
        )

    def source(self, variable: Node) -> Node:
        """Return the call behind a variable that names one of these columns, or else itself."""
        return next((call for call in self.calls if Name(call.label) == variable), variable)

    def apply(self, rows: Features) -> Features:
        """Return the rows with the columns added."""
        if not self.calls:
            return rows
        evaluator = Evaluator(rows, dict(self.learned))
        return rows.with_columns({call.label: evaluator.column(call) for call in self.calls})

    def __call__(self, data: Dataset) -> Dataset:
        return replace(data, features=self.apply(data.features))
