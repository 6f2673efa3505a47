"""The first pass: count the rows, gather a stand-in for them, and settle one encoder for all."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Matrix, Vector, uniform
from outfold.base.errors import DataError, ModelError, SplitError
from outfold.cluster.fold_rules import unit_keys
from outfold.cluster.loading import DAY, Loader, features_of
from outfold.cluster.source import Place, checksum, read_part
from outfold.data.columns import Column, Factor
from outfold.data.dataset import Dataset, Features
from outfold.data.prepare import Dropped
from outfold.engine.resuming import Digest, releases
from outfold.engine.rows import Rows
from outfold.terms.bases import Polynomial, Powers, Standardiser
from outfold.terms.conditions import require_known_levels
from outfold.terms.encoder import Encoder
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Formula, term_label
from outfold.terms.grid import input_column, inputs_behind
from outfold.terms.nodes import Node, Text, columns_in
from outfold.terms.term import crossed

ROW = "(row)"
"""The stand-in's column of positions in the input."""
MOST_COLUMNS = 1_000
"""Bounds what a pass sends back: a matrix of cross-products, 8 MB at this width, for each fold."""
MOST_TIMES = 100_000
"""Bounds the stand-in, which holds a row for each distinct time that decides a fold."""
_MOST_LEVELS = 20_000
"""Bounds the stand-in, which holds a row for each level."""
_VALUES_FOR_A_BASIS = 32
"""Distinct values from which to place a rough basis, which a pass over all rows then corrects."""
_LEVELS_TO_SUGGEST = 200
"""Bounds the levels kept of a column in ``--where``, to suggest one for a mistyped level."""


def sample_draws(rows: Integers) -> Any:
    """Return each row's draw. The sample is the rows whose draw is below some share."""
    return uniform(rows, 0, 0, 1)


def first_of_each(*columns: Column | Integers) -> Integers:
    """Return the first row at each distinct combination of the columns' values."""
    keys = {
        str(index): column.codes if isinstance(column, Factor) else column
        for index, column in enumerate(columns)
    }
    return np.flatnonzero(pl.DataFrame(keys).select(pl.struct("*").is_first_distinct()).to_series())


def witnesses(formula: Formula, features: Features, *, net: bool = False) -> Iterator[Integers]:
    """Yield the first rows that show each term's levels, and enough values to place any basis.

    A term that differs by fold needs every one of its values.
    """
    moving = {*formula.changing_variables(penalised=net), *formula.from_response}
    for term in (*formula.terms, *((offset,) for offset in formula.offsets)):
        if moving.isdisjoint(term):
            continue
        rows = first_of_each(
            *(input_column(node, features) for node in inputs_behind(crossed(term), ()))
        )
        if len(rows) > _MOST_LEVELS:
            raise ModelError(
                f"{term_label(term)} is learned anew in each fold, so on partitioned data its "
                f"columns may have at most {_MOST_LEVELS:,} distinct values. Round them, use cut() "
                "or poly(), or run in memory on a sample."
            )
        yield rows
    fixed = replace(
        formula.with_terms(term for term in formula.terms if moving.isdisjoint(term)), offsets=()
    )
    for variable in fixed.from_rows:
        values = Evaluator(features).finite_numbers(variable.children[0])
        yield first_of_each(values)[:_VALUES_FOR_A_BASIS]
    encoder, encoded = Encoder.learn(
        fixed.substitute({call: call.children[0] for call in fixed.from_rows}), features
    )
    for run in encoded.design.coded:
        if run.width > MOST_COLUMNS and not encoder.random_columns[run.start]:
            raise too_wide(f"{term_label(fixed.terms[encoder.term_of[run.start]])} has")
        yield first_of_each(run.codes)


def too_wide(subject: str) -> ModelError:
    """Return the error for more columns than partitions can pass around."""
    return ModelError(
        f"{subject} over {MOST_COLUMNS:,} columns, which is the limit on partitioned data. Merge "
        "some levels, or run in memory on a sample."
    )


@dataclass(frozen=True, eq=False)
class Findings:
    """What some partitions hold. ``checksums`` has, by first row, those with usable rows.

    ``compared`` has some levels of each text column in the ``where`` condition.
    """

    stand_in: pl.DataFrame
    rows: int
    dropped: Dropped
    checksums: dict[int, int]
    compared: dict[str, frozenset[str]]
    digests: dict[str, str]


@dataclass(frozen=True, eq=False)
class FirstPass:
    """What the first pass gathers from each partition.

    It samples a ``share`` of the rows, but no fewer than ``fewest``. With ``times`` it keeps a row
    of each distinct time, and with ``digests`` a digest of each column, for resuming.
    ``check`` refuses a partition's bad responses, at their true positions.
    """

    loader: Loader
    formulas: Mapping[Formula, bool]
    """Each formula, and whether any model puts it under the elastic net."""
    share: float
    fewest: int
    times: bool
    digests: bool
    check: Callable[[Dataset], None]

    def examine(self, holder: Any, place: Place) -> Findings:
        """Return one partition's findings."""
        frame = read_part(holder, place, self.loader.columns)
        try:
            return self._examine(frame, place)
        except DataError as error:  # Its count of rows covers this partition alone.
            raise DataError(f"In {place.name}: {error}") from None

    def _examine(self, frame: pl.DataFrame, place: Place) -> Findings:
        data, dropped = self.loader.load(frame, place.first_row)
        frame = frame.hstack([pl.Series(ROW, np.arange(frame.height) + place.first_row)])
        if data is None:
            return Findings(frame.clear(), 0, dropped, {}, self._compared(frame), {})
        self.check(data)
        rows = data.features.rows
        return Findings(
            frame[rows[self._stand_in_rows(data, rows)] - place.first_row],
            len(data),
            dropped,
            {place.first_row: checksum(data)},
            self._compared(frame),
            _digests(data) if self.digests else {},
        )

    def merge(self, first: Findings, second: Findings) -> Findings:
        """Return the findings of consecutive runs of partitions."""
        frame = pl.concat([first.stand_in, second.stand_in], rechunk=True)
        if frame.height and (data := self.loader.load(frame)[0]) is not None:
            frame = frame[self._stand_in_rows(data, frame[ROW].to_numpy())]
        return Findings(
            frame,
            first.rows + second.rows,
            _add_dropped(first.dropped, second.dropped),
            first.checksums | second.checksums,
            {
                name: self._levels_to_keep(values | second.compared[name])
                for name, values in first.compared.items()
            },
            {
                name: str(Digest(first.digests.get(name), second.digests.get(name)))
                for name in first.digests | second.digests
            },
        )

    def _stand_in_rows(self, data: Dataset, positions: Integers) -> Integers:
        """Return the sampled rows, and the first that shows each thing that planning must see."""
        y, columns = data.response, data.features.columns
        kept = [self._sampled(data, positions)]
        kept.append(first_of_each(y if data.classes else _response_keys(y)))
        texts = {name: column for name, column in columns.items() if isinstance(column, Factor)}
        kept += [
            rows
            for formula, net in self.formulas.items()
            for rows in witnesses(formula, data.features, net=net)
        ]
        kept += [first_of_each(column) for column in texts.values()]
        if max(map(len, kept[1:])) > _MOST_LEVELS:
            raise DataError(
                f"A text column has over {_MOST_LEVELS:,} distinct values, which is the limit on "
                "partitioned data. Leave it out of the models, or merge some."
            )
        deciding = [*data.markers.values()]
        if self.times and data.time is not None and DAY not in data.markers:
            deciding.append(data.time)
        if deciding:
            kept.append(first_of_each(*deciding))
        if deciding and len(kept[-1]) > MOST_TIMES:
            raise SplitError(
                f"The folds depend on over {MOST_TIMES:,} distinct times or values, which is the "
                "limit on partitioned data. Use rolling(every=day), or a coarser column."
            )
        return np.unique(np.concatenate(kept))

    def _sampled(self, data: Dataset, positions: Integers) -> Integers:
        """Return the sample. However few rows meet ``where``, it has enough units to make folds."""
        draws = sample_draws(positions)
        lowest = np.argpartition(draws, min(self.fewest, len(draws) - 1))[: self.fewest]
        units = first_of_each(unit_keys(data))[: self.fewest]
        return np.concatenate([np.flatnonzero(draws < self.share), lowest, units])

    def _compared(self, frame: pl.DataFrame) -> dict[str, frozenset[str]]:
        where, schema = self.loader.where, self.loader.schema
        names = [
            name
            for name in (columns_in(where) if where else ())
            if schema[name] == pl.String or name in self.loader.unordered
        ]
        columns = features_of(self.loader.table(frame), names).columns.items()
        return {
            name: self._levels_to_keep(frozenset(getattr(column, "levels", ())))
            for name, column in columns
        }

    def _levels_to_keep(self, levels: frozenset[str]) -> frozenset[str]:
        nodes = self.loader.where.walk() if self.loader.where else ()
        typed = {node.value for node in nodes if isinstance(node, Text)}
        return levels.intersection(typed).union(sorted(levels)[:_LEVELS_TO_SUGGEST])

    def require_rows(self, findings: Findings) -> None:
        """Refuse a condition with a mistyped level, or a study with no rows left."""
        none = np.empty(0, dtype=np.intp)
        if (where := self.loader.where) is not None:
            columns: dict[str, Column] = {name: np.empty(0) for name in columns_in(where)}
            columns |= {
                name: Factor(none, tuple(sorted(levels)))
                for name, levels in findings.compared.items()
            }
            require_known_levels(where, Features(columns, none))
        if not findings.rows:
            cause = "lacks a value or has no weight" if findings.dropped.total else "fails --where"
            raise DataError(f"No rows are left: every one {cause}. Check the data and the options.")


def _add_dropped(first: Dropped, second: Dropped) -> Dropped:
    return Dropped(
        first.missing + second.missing,
        dict(Counter(first.missing_by_column) + Counter(second.missing_by_column)),
        first.zero_exposure + second.zero_exposure,
        first.zero_weight + second.zero_weight,
    )


def _response_keys(response: Vector) -> Integers:
    """Return a key that sets apart 0, 1, the least value and the greatest from all the others.

    A row for each key shows whether the response has just two values, and so may be classes.
    """
    landmarks = (0, 1, response.min(), response.max())
    return np.select(
        [response == value for value in landmarks], range(len(landmarks)), len(landmarks)
    )


def _digests(data: Dataset) -> dict[str, str]:
    columns = {name: str(Digest(name, column)) for name, column in data.features.columns.items()}
    return {**columns, "": str(Digest(releases(), data.select(())))}


def agreed_encoder(formula: Formula, few: Features, rows: Rows) -> Encoder:
    """Return the encoder, given a few rows that show every one of its levels."""
    evaluator = Evaluator(few)
    for variable in formula.from_rows:
        evaluator.variable(variable)
    rough = {
        node: basis for node, basis in evaluator.learned.items() if not isinstance(basis, Powers)
    }
    encoder = Encoder.learn(formula, few, _placed(rough, rows, formula))[0]
    if np.count_nonzero(~encoder.random_columns) > MOST_COLUMNS:
        raise too_wide("The formula has")
    return encoder


def _placed(rough: Mapping[Node, Any], rows: Rows, formula: Formula) -> dict[Node, Any]:
    """Return the bases that all rows would give, from cross-products of those of a few."""
    if not rough:
        return {}
    sums = rows.reduce(formula.columns, basis_sums, dict(rough))
    return {
        node: _place(basis, of_basis)
        for (node, basis), of_basis in zip(rough.items(), sums, strict=True)
    }


def basis_sums(data: Dataset, bases: Mapping[Node, Any]) -> tuple[Matrix, ...]:
    """Return, for each basis and a constant, the cross-products plain and times the variable."""
    sums = []
    for node, basis in bases.items():
        x = Evaluator(data.features).finite_numbers(node.children[0])
        columns, origin = np.vstack([np.ones(len(x)), basis(x)]), _origin(basis)
        sums.append(np.array([columns @ columns.T, (columns * (x - origin)) @ columns.T]))
    return tuple(sums)


def _origin(basis: Any) -> float:
    return float(basis.origin if isinstance(basis, Polynomial) else basis.mean)


def _place(rough: Any, sums: Matrix) -> Any:
    """Return the basis that is orthonormal on all rows, given ``basis_sums`` of a rough one."""
    (plain, moved), count = sums, float(sums[0, 0, 0])
    if not plain[1, 1]:  # The variable is constant.
        return rough
    # On orthonormal polynomials, multiplying by x is tridiagonal: that is their recurrence.
    whiten = np.linalg.inv(np.linalg.cholesky(plain))
    recurrence = whiten @ moved @ whiten.T
    steps = tuple(
        zip(np.diagonal(recurrence).tolist(), np.diagonal(recurrence, 1).tolist(), strict=False)
    )
    if isinstance(rough, Polynomial):
        return Polynomial(rough.origin, steps, count**-0.5)
    return Standardiser(rough.mean + steps[0][0], steps[0][1] * (count / (count - 1)) ** 0.5)
