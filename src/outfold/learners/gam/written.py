"""The terms that a formula writes out, as blocks, so that the search allows for them."""

from dataclasses import dataclass

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector, totals_by
from outfold.data.dataset import Dataset
from outfold.learners.gam.blocks import Component, Kind, TermBlock
from outfold.solvers.penalty import Quadratic
from outfold.terms.encoder import Encoder
from outfold.terms.grid import InputGrid, inputs_behind
from outfold.terms.term import Term, crossed


@dataclass(frozen=True, eq=False)
class WrittenTerm:
    """A term's ``columns`` at each distinct value of its inputs, and each row's value.

    ``roughness`` is each column's weight in the term's penalties, which here share one strength.
    ``scales`` turn the coefficients of its components into the term's own.
    """

    codes: Integers
    weights: Vector
    columns: Matrix
    roughness: Vector
    scales: Vector

    @classmethod
    def of(cls, encoder: Encoder, term: Term, train: Dataset) -> "WrittenTerm":
        """Return one of the encoder's terms on the training rows."""
        features = train.features
        inputs = inputs_behind(crossed(term.variables), features.incomplete)
        codes = InputGrid.of(inputs, features).codes(features)
        weights, examples = totals_by(codes, train.weight), np.unique(codes, return_index=True)[1]
        alone = Encoder(encoder.formula.with_terms([term.variables]), (term,), encoder.for_offsets)
        columns = alone.encode(features.take(examples)).design.expand()[1:].T
        roughness = np.zeros(term.width)
        for penalty in term.penalties():
            if isinstance(penalty, Quadratic):
                roughness[penalty.columns] += penalty.weights
        # A free column gets a mean square of 1, and the penalised ones share as much.
        sizes, is_rough = weights @ np.square(columns) / weights.sum(), roughness > 0
        sizes[is_rough] = roughness[is_rough] * (sizes[is_rough] / roughness[is_rough]).sum()
        return cls(codes, weights, columns, roughness, 1 / np.sqrt(np.where(sizes > 0, sizes, 1)))

    def block(self) -> TermBlock:
        """Return a block of its free columns, and then of its penalised ones."""
        scaled, is_rough = self.columns * self.scales, self.roughness > 0
        parts = (
            Component(Kind.FREE, scaled[:, ~is_rough]),
            Component(Kind.KEPT, scaled[:, is_rough]),
        )
        return TermBlock(self.codes, self.weights, [part for part in parts if part.width])

    def coefficients(self, block: TermBlock) -> Vector:
        """Return the term's own coefficients, from its fitted block."""
        coefficients = np.empty(len(self.scales))
        order = np.argsort(self.roughness > 0, kind="stable")
        coefficients[order] = np.concatenate([part.coefficients for part in block.components])
        return coefficients * self.scales
