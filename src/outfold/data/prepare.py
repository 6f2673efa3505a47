"""From a table to the one set of rows that all candidates share."""

import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Mask, Vector
from outfold.base.errors import DataError, list_some
from outfold.base.threads import map_threads
from outfold.data.calendar import read_starts
from outfold.data.columns import (
    LONG_DIGITS,
    Column,
    Factor,
    compact_codes,
    is_date,
    is_text,
    to_column,
    to_factor,
)
from outfold.data.dataset import Dataset, Features, Roles
from outfold.data.names import quote_name
from outfold.data.row_names import describe_rows
from outfold.data.table import ColumnFault, Table
from outfold.data.target import Target, target_kind

LARGEST_VALUE = 1e100  # Sums of the squares of such values still fit in a double.
_ROWS_FOR_THREADS = 50_000  # Shorter columns are read in one thread.


@dataclass
class Dropped:
    """How many rows were left out, by cause."""

    missing: int = 0
    missing_by_column: dict[str, int] = field(default_factory=dict)
    zero_exposure: int = 0
    zero_weight: int = 0
    filled: dict[str, int] = field(default_factory=dict)

    @property
    def total(self) -> int:
        """The number of rows left out."""
        return self.missing + self.zero_exposure + self.zero_weight


def missing_flag(column: str) -> str:
    """Return the name of the 0/1 column that marks where ``column`` was filled."""
    return f"{column} (missing)"


def read_column(table: Table, name: str, rows: Integers | None = None) -> Column:
    """Return a column, or some of its rows, refusing one that was not read safely."""
    if name in table.faults:
        raise DataError(table.faults[name])
    series = table.frame.get_column(name)
    column = to_column(series if rows is None else series.alias("").gather(rows).alias(name))
    if isinstance(column, Factor) and name in table.unordered:
        return replace(column, order=None)
    if isinstance(column, Factor) and name in table.unknown_order:
        return replace(column, order=())
    return column


def find_missing(name: str, column: Column, rows: Integers) -> Mask | None:
    """Return where the column is missing (None if nowhere), and refuse infinities."""
    if isinstance(column, Factor):
        return column.codes < 0 if column.codes.min(initial=0) < 0 else None
    with np.errstate(all="ignore"):
        if column @ column < LARGEST_VALUE**2:  # One quick pass clears most columns.
            return None
    if (huge := np.abs(column) > LARGEST_VALUE).any():
        raise DataError(
            f"Column {name!r} is infinite, or beyond {LARGEST_VALUE:g}, in "
            f"{describe_rows(rows[huge], column[huge])}. Correct those values or make them missing."
        )
    missing = np.isnan(column)
    return missing if missing.any() else None


def fill_columns(columns: dict[str, Column], incomplete: Collection[str]) -> None:
    """Give missing values a level of their own or, in numeric columns, a flag."""
    for name in incomplete:
        column = columns[name]
        if isinstance(column, Factor):
            columns[name] = column.with_missing_level()
        else:
            columns[missing_flag(name)] = np.isnan(column).astype(np.float64)


def prepare_rows(
    table: Table,
    roles: Roles,
    predictors: Collection[str],
    *,
    markers: Collection[str] = (),
    counts: Collection[str] = (),
    selected: Integers | None = None,
    fill: Collection[str] = (),
    as_classes: bool = False,
    first_row: int = 0,
    may_be_empty: bool = False,
) -> tuple[Dataset, Dropped]:
    """Return the usable rows among ``selected``, and a count of the others.

    Rows missing only predictors named in ``fill`` are kept. ``counts`` are the markers that
    count claims: a blank response is zero where there is none, and refused where there are some. A
    partition of a larger table gives its ``first_row``, and ``may_be_empty``.
    """
    positions = np.arange(table.frame.height) if selected is None else selected
    rows = positions + first_row if first_row else positions
    if not len(rows) and not may_be_empty:
        raise DataError("There are no rows to work on. Check the data and any --where condition.")
    numeric_roles = [name for name in (roles.weight, roles.exposure, roles.time) if name]
    names = list(
        dict.fromkeys(
            [roles.response, *sorted(roles.outcomes), *predictors, *numeric_roles, *markers]
        )
    )

    def read(name: str) -> tuple[Column, Mask | None]:
        column = read_column(table, name, selected)
        return column, find_missing(name, column, rows)

    cells = len(names) * len(rows) if len(rows) > _ROWS_FOR_THREADS else 0
    loaded = map_threads(read, names, cells)
    columns = {name: column for name, (column, _) in zip(names, loaded, strict=True)}
    gaps = {name: gap for name, (_, gap) in zip(names, loaded, strict=True)}
    group = None if roles.group is None else _read_group(table, roles.group, positions, rows)
    for name in counts:
        _refuse_missing_counts(name, gaps[name], rows)
    for name in (*numeric_roles, *markers):
        if name != roles.response:
            _refuse_missing(name, gaps[name], rows)
    if gaps[roles.response] is not None:
        sizes = [columns[name] for name in (*counts, roles.exposure, roles.weight) if name]
        columns[roles.response] = _with_known_zeros(columns[roles.response], sizes)
        gaps[roles.response] = find_missing(roles.response, columns[roles.response], rows)
    for name in counts:
        _refuse_claims_of_unknown_cost(roles.response, name, gaps[roles.response], rows)

    dropped, keep = Dropped(), np.ones(len(rows), dtype=bool)
    for name, gap in gaps.items():
        if gap is not None and (name not in fill or name == roles.response):
            dropped.missing_by_column[name] = int(gap.sum())
            keep &= ~gap
    dropped.missing = len(rows) - int(keep.sum())
    _drop_weightless(columns, roles, rows, keep, dropped)
    if dropped.total:
        if not may_be_empty:
            _refuse_no_rows(keep, dropped, roles.response)
        columns = {name: column[keep] for name, column in columns.items()}
        rows, group = rows[keep], None if group is None else group[keep]

    for name in fill:
        if (gap := gaps[name]) is not None and gap[keep].any():
            dropped.filled[name] = int(gap[keep].sum())
    features = {name: columns[name] for name in predictors}
    fill_columns(features, dropped.filled)
    incomplete = frozenset(n for n in dropped.filled if not isinstance(columns[n], Factor))

    target = _read_target(columns, roles, as_classes)
    dates = frozenset(name for name in names if is_date(table.frame.get_column(name)))
    time, dated = _times(roles.time, columns[roles.time], dates) if roles.time else (None, False)
    data = Dataset(
        Features(features, rows, target.exposure, incomplete, dates),
        target,
        roles,
        group=None if group is None else compact_codes(Factor(group, ())),
        time=time,
        dated=dated,
        markers={name: columns[name] for name in markers},
    )
    return data, dropped


def _read_target(columns: Mapping[str, Column], roles: Roles, as_classes: bool) -> Target:
    """Return the response with its weights: under an exposure, as a rate."""
    response, classes = _encode_response(columns[roles.response], as_classes)
    weight = _numbers(columns, roles.weight, "weight") if roles.weight else None
    exposure = _numbers(columns, roles.exposure, "exposure") if roles.exposure else None
    if exposure is not None:
        response, weight = response / exposure, exposure if weight is None else weight * exposure
    elif weight is None:
        weight = np.ones(len(response))
    return Target(response, weight, exposure, target_kind(classes))


def missing_ids(ids: pl.Series) -> Mask:
    """Return which rows have no id: those that are null, NaN or blank."""
    if is_text(ids):
        return to_factor(ids).codes < 0
    return (ids.fill_nan(None) if ids.dtype.is_float() else ids).is_null().to_numpy()


def _read_group(table: Table, name: str, positions: Integers, rows: Integers) -> Integers:
    """Return a code for the group of each of the table's ``positions``, refusing a blank."""
    # Ids are only compared, so they stay as they are: a float would merge long ones.
    series = table.column(name).gather(positions)
    if not is_text(series):
        _refuse_missing(name, missing_ids(series), rows)
        return series.rank("dense").to_numpy().astype(np.intp) - 1
    # A declared order is ignored, so that the same ids get the same folds from any source.
    factor = to_factor(series.cast(pl.String) if series.dtype == pl.Enum else series)
    _refuse_missing(name, factor.codes < 0, rows)
    return factor.codes


def _refuse_missing(name: str, gap: Mask | None, rows: Integers) -> None:
    if gap is not None and gap.any():
        raise DataError(
            f"Column {name!r} is missing in {describe_rows(rows[gap])}. It sets weights or folds, "
            "so every row needs a value. Fill them in, or remove those rows."
        )


def _refuse_missing_counts(name: str, gap: Mask | None, rows: Integers) -> None:
    if gap is not None:
        raise DataError(
            f"The count {name!r} is blank in {describe_rows(rows[gap])}. If a blank means no "
            "claims, write 0 in those cells. If the count is unknown, leave them out with "
            f"--where '{quote_name(name)} >= 0'."
        )


def _refuse_claims_of_unknown_cost(cost: str, count: str, gap: Mask | None, rows: Integers) -> None:
    """Refuse the blank costs that are not known to be zero, since only claimants have them."""
    if gap is not None:
        raise DataError(
            f"The cost {cost!r} is blank in {describe_rows(rows[gap])} with claims in {count!r}. "
            "Leaving them out would lose those claims, and make every price too low. Write an "
            "estimate for each open claim, and 0 for one that closed without payment. Or study the "
            f"two parts of product() apart: {count!r} on all rows, and {cost!r} with --family "
            f"gamma --exposure {shlex.quote(count)} --where '{quote_name(cost)} > 0'."
        )


def _with_known_zeros(response: Column, sizes: Iterable[Column]) -> Column:
    """Return the response with 0 for each blank that is a total over nothing."""
    if isinstance(response, Factor):
        return response
    for size in sizes:
        if not isinstance(size, Factor):
            response = np.where(np.isnan(response) & (size == 0), 0.0, response)
    return response


def _refuse_no_rows(keep: Mask, dropped: Dropped, response: str) -> None:
    if keep.any():
        return
    gaps = dropped.missing_by_column
    if gaps.get(response) == len(keep):
        raise DataError(f"No rows are left: the response {response!r} is blank in all. Fill it in.")
    if predictors := sorted(gaps.keys() - {response}, key=lambda name: (-gaps[name], name)):
        raise DataError(
            f"No rows are left: values are missing in {list_some(predictors)}. Leave those columns "
            "out, or use --missing fill."
        )
    raise DataError("No rows are left: every weight or exposure is zero. Check those columns.")


def _numbers(columns: Mapping[str, Column], name: str, role: str) -> Vector:
    column = columns[name]
    if isinstance(column, Factor):
        raise DataError(
            f"The {role} column {name!r} holds text ({list_some(column.levels)}). "
            "Convert it to numbers."
        )
    return column


def read_time(table: Table, name: str) -> tuple[Vector, str | None]:
    """Return every row's time, NaN where it is missing, and the times' zone."""
    series, column = table.column(name), read_column(table, name)
    known = column.codes >= 0 if isinstance(column, Factor) else ~np.isnan(column)
    time = np.full(len(column), np.nan)
    time[known] = _times(name, column[known], ())[0]
    return time, getattr(series.dtype, "time_zone", None)


def _times(name: str, column: Column, dates: Collection[str]) -> tuple[Vector, bool]:
    """Return the times as numbers, and whether they count days since 1970."""
    if not isinstance(column, Factor):
        return column, name in dates
    if all(level.isdecimal() and len(level) >= LONG_DIGITS for level in column.levels):
        return np.array(column.levels, dtype=np.float64)[column.codes], False
    try:
        return read_starts(column), True
    except ColumnFault as fault:
        raise DataError(f"The time column {name!r} {fault}") from None


def _drop_weightless(
    columns: Mapping[str, Column], roles: Roles, rows: Integers, keep: Mask, dropped: Dropped
) -> None:
    """Clear ``keep`` where the weight or exposure is zero, and count those rows in ``dropped``."""
    for role, name in (("weight", roles.weight), ("exposure", roles.exposure)):
        if name is None or (values := _numbers(columns, name, role)).min(initial=1) > 0:
            continue
        if (negative := values < 0).any():
            raise DataError(
                f"The {role} column {name!r} is negative in "
                f"{describe_rows(rows[negative], values[negative])}. Correct those values, or "
                f"leave them out with --where '{quote_name(name)} >= 0'."
            )
        zero = keep & (values == 0)
        keep &= ~zero
        if role == "weight":
            dropped.zero_weight = int(zero.sum())
            continue
        dropped.zero_exposure = int(zero.sum())
        response = _encode_response(columns[roles.response], as_classes=False)[0]
        if (impossible := zero & (response != 0)).any():
            raise DataError(
                f"The exposure {name!r} is zero where the response {roles.response!r} is not, in "
                f"{describe_rows(rows[impossible], response[impossible])}. Correct the exposure, "
                f"or leave them out with --where '{quote_name(name)} > 0'."
            )


def alphabetical(label: str) -> tuple[str, str]:
    """Return the key that sorts labels by the alphabet, whatever their case."""
    return label.casefold(), label


def _encode_response(column: Column, as_classes: bool) -> tuple[Vector, tuple[str, ...]]:
    """Return the response as numbers or as positions among its classes, and those classes."""
    if not isinstance(column, Factor):
        if not as_classes:
            return column, ()
        if np.isin(column, (0, 1)).all():
            return column, ("0", "1")
        distinct, codes = np.unique(column, return_inverse=True)
        return codes.astype(np.float64), tuple(f"{value:.15g}" for value in distinct)
    order = np.unique(column.codes[column.codes >= 0]).tolist()
    # Of two classes the later is the event. Levels that were only sorted declare no order.
    is_declared = bool(column.order) or list(column.levels) != sorted(column.levels)
    if len(order) != 2 or not is_declared:
        order.sort(key=lambda code: alphabetical(column.levels[code]))
    position = np.zeros(len(column.levels) + 1)
    position[order] = np.arange(len(order))
    return position[column.codes], tuple(column.levels[code] for code in order)
