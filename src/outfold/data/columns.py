"""The two kinds of column that models see, numbers and factors, and their missing cells.

Single-precision numbers are read as the decimals that they stand for. The nearest float32 to 0.2
is 0.20000000298, which widened bit for bit would fail ``x <= 0.2``.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from outfold.base.arrays import Integers, Mask, RowIndex, Vector, row_blocks
from outfold.base.errors import DataError
from outfold.base.serialization import Stored

MISSING_LEVEL = "(missing)"
EXACT_IN_A_FLOAT = 2**53
LONG_DIGITS = 16  # Whole numbers of this many digits may be kept as text.
MICROSECONDS_PER_DAY = 86_400e6
_NUMPY_INTEGERS = (pl.Int64, pl.Int32, pl.Int16, pl.Int8)

MISSING_MARKERS = (
    *("na", "n/a", "#n/a", "#na", "n.a.", "<na>", "#nv"),
    *("nan", "-nan", "nat", "null", "(null)", "\\n", ".", "?"),
)

_ROWS_FOR_HASHING = 50_000  # Shorter text is coded by a plain cast, which needs no setting up.
_EXACT_POWERS = 22  # A double holds ten to this power exactly.


@dataclass(frozen=True, eq=False)
class Factor(Stored):
    """A column of levels, as a code per row. Missing rows have code -1.

    Codes may be as narrow as a byte, with room for one more level: widen them for arithmetic.
    The first level has the lowest code. Ordered categories also have ``order``: every declared
    level from the least, whether any row holds it or not.
    """

    codes: Integers
    levels: tuple[str, ...]
    order: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: RowIndex | Mask) -> "Factor":
        return Factor(self.codes[rows], self.levels, self.order)

    def labels(self) -> list[str]:
        """Return each row's level."""
        levels = (*self.levels, MISSING_LEVEL)
        return [levels[code] for code in self.codes]

    def with_missing_level(self) -> "Factor":
        """Return the factor with missing rows in a level of their own."""
        levels = tuple(dict.fromkeys((*self.levels, MISSING_LEVEL)))
        codes = np.where(self.codes < 0, levels.index(MISSING_LEVEL), self.codes)
        return Factor(codes, levels, self.order)


Column: TypeAlias = Vector | Factor


def number_label(value: float) -> str:
    """Return the shortest text that identifies a number.

    >>> number_label(3.0), number_label(0.25)
    ('3', '0.25')
    """
    return repr(float(value) + 0.0).removesuffix(".0")


def level_label(value: Any) -> str:
    """Return the text by which a Python value is known as a level or a class."""
    return number_label(float(value)) if isinstance(value, float | np.floating) else str(value)


def value_name(value: Any) -> str:
    """Return ``level_label``, without the midnight of a timestamp that is only a day."""
    return level_label(value).removesuffix(" 00:00:00")


def date_label(days: float) -> str:
    """Return days since 1970 as a date, with any time of day.

    >>> date_label(31), date_label(31.5)
    ('1970-02-01', '1970-02-01T12:00:00')
    """
    stamp = str(np.datetime64(round(days * MICROSECONDS_PER_DAY), "us"))
    return stamp.removesuffix(".000000").removesuffix("T00:00:00")


def time_label(days: float, kind: pl.DataType) -> str:
    """Return a number of a column of dates or times of day, as that column's clock shows it.

    >>> time_label(0.5, pl.Time()), time_label(0.625, pl.Datetime("us", "Asia/Tokyo"))
    ('12:00:00', '1970-01-02')
    """
    moment = pl.Series([round(days * MICROSECONDS_PER_DAY)]).cast(pl.Datetime("us", "UTC"))
    if kind == pl.Time:
        return str(moment.dt.time()[0])
    clock = moment.dt.convert_time_zone(getattr(kind, "time_zone", None) or "UTC")
    return date_label(clock.dt.replace_time_zone(None).dt.epoch("us")[0] / MICROSECONDS_PER_DAY)


def rank_values(values: Vector | Integers) -> tuple[Vector, Integers]:
    """Return the sorted distinct values, and each row's position among them."""
    low, high = (float(values.min()), float(values.max())) if len(values) else (1.0, 0.0)
    if 0 <= high - low <= 4 * len(values) and low.is_integer():
        whole, blocks = np.empty(len(values), np.intp), row_blocks(len(values))
        np.subtract(values, low, out=whole, casting="unsafe")
        # Counting is ten times faster than sorting.
        if all((whole[block] + low == values[block]).all() for block in blocks):
            present = np.bincount(whole) > 0
            ranks = np.cumsum(present) - 1
            if not present.all():
                for block in blocks:
                    whole[block] = ranks[whole[block]]
            return np.flatnonzero(present).astype(np.float64) + low, whole
    distinct, codes = np.unique(values, return_inverse=True)
    return distinct.astype(np.float64), codes


def _code_type(levels: int) -> np.dtype[Any]:
    """Return the narrowest signed type that holds -1, the codes and one level more."""
    return np.min_scalar_type(-levels - 2)


def as_factor(column: Column) -> Factor:
    """Return the column with each distinct value as a level."""
    if isinstance(column, Factor):
        return column
    distinct, codes = rank_values(column)
    return Factor(
        codes.astype(_code_type(len(distinct))), tuple(map(number_label, distinct.tolist()))
    )


def compact_codes(column: Column) -> Integers:
    """Return codes from 0, with none unused, that are equal where the values are."""
    return rank_values(column.codes if isinstance(column, Factor) else column)[1]


def is_date(series: pl.Series) -> bool:
    """Return whether the series holds dates or timestamps."""
    return isinstance(series.dtype, pl.Date | pl.Datetime)


def is_text(series: pl.Series) -> bool:
    """Return whether the series holds text or categories."""
    return isinstance(series.dtype, pl.String | pl.Categorical | pl.Enum)


def to_column(series: pl.Series) -> Column:
    """Return numbers (NaN where missing; dates as days since 1970) or a factor.

    Durations count days, and so do times of day, from midnight.
    """
    # polars reads a name such as ^a.*$ as a pattern.
    name, kind, series = series.name, series.dtype, series.alias("")
    if kind == pl.Float64 or (kind in _NUMPY_INTEGERS and not series.has_nulls()):
        return series.to_numpy().astype(np.float64, copy=False)
    if kind.is_float():
        return widen(series)
    if kind.is_numeric() or isinstance(kind, pl.Boolean | pl.Null):
        return series.cast(pl.Float64).to_numpy()
    if is_date(series):
        return np.asarray(series.dt.epoch("us").to_numpy() / MICROSECONDS_PER_DAY)
    if isinstance(kind, pl.Duration):
        return (series.dt.total_microseconds() / MICROSECONDS_PER_DAY).to_numpy()
    if kind == pl.Time:
        return np.asarray((series.to_physical() // 1000).to_numpy() / MICROSECONDS_PER_DAY)
    if is_text(series):
        return to_factor(series)
    raise DataError(
        f"Column {name!r} holds {kind} values, which no model can use. "
        "Convert it to numbers or text, or leave it out."
    )


def to_factor(series: pl.Series) -> Factor:
    """Return the series as a factor, with its levels as declared or else in sorted order.

    Blank text is missing, as an empty cell of a file is.

    >>> to_factor(pl.Series(["high", "low"], dtype=pl.Enum(["low", "mid", "high"]))).levels
    ('low', 'high')
    """
    factor = sorted_factor(series)
    levels = tuple(filter(str.strip, factor.levels))
    if not isinstance(series.dtype, pl.Enum):
        return with_levels(factor, levels)
    order, present = tuple(series.dtype.categories), set(levels)
    return replace(with_levels(factor, tuple(filter(present.__contains__, order))), order=order)


def with_levels(factor: Factor, levels: tuple[str, ...]) -> Factor:
    """Return the factor coded by these levels. Rows of any other level become missing."""
    if levels == factor.levels:
        return factor
    code_of = {level: code for code, level in enumerate(levels)}
    recode = [*(code_of.get(level, -1) for level in factor.levels), -1]
    return Factor(np.array(recode, _code_type(len(levels)))[factor.codes], levels, factor.order)


def sorted_factor(series: pl.Series) -> Factor:
    """Return each distinct text of the series as a level, in sorted order."""
    if series.dtype == pl.String and len(series) > _ROWS_FOR_HASHING:
        physical, witnesses = _codes_by_hash(series)
    else:
        physical = _codes_by_category(series)
        witnesses = (np.arange(block.start, block.stop) for block in row_blocks(len(series)))
    any_row = np.full(int(physical.max(initial=-1)) + 2, -1)
    for rows in witnesses:
        any_row[physical[rows]] = rows
    present = np.flatnonzero(any_row[:-1] >= 0)
    names = series.gather(any_row[present]).cast(pl.String)
    order = names.arg_sort().to_numpy()
    recode = np.full(len(any_row), -1, dtype=_code_type(len(present)))
    recode[present[order]] = np.arange(len(present))
    return Factor(recode.take(physical), tuple(names.gather(order).to_list()))


def _codes_by_category(series: pl.Series) -> Integers:
    """Return a code for each distinct text, in no order; -1 for null."""
    if not isinstance(series.dtype, pl.Categorical | pl.Enum):
        series = series.cast(pl.String).cast(pl.Categorical(pl.Categories.random()))
    return series.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()


def _codes_by_hash(series: pl.Series) -> tuple[Integers, Iterable[Integers]]:
    """Return the codes, and sets of rows that hold them all between them.

    The common levels get a slot by their hash, which is several times faster than a cast.
    """
    codes, table = np.empty(len(series), dtype=np.int32), np.full(2**12, 1, dtype=np.uint64)
    table[1] = 0  # No hash can match a slot that is empty.
    sampled = np.arange(0, len(series), len(series) // 2_000)
    common = series.gather(sampled).drop_nulls().hash().to_numpy()
    table[common % len(table)] = common
    uncommon = []
    for block in row_blocks(len(series)):
        hashes = series[block].hash().to_numpy()
        codes[block] = slots = (hashes & (len(table) - 1)).view(np.int64)
        uncommon.append(block.start + np.flatnonzero(table.take(slots) != hashes))
    if len(others := np.concatenate(uncommon)):
        rare = _codes_by_category(series.gather(others))
        codes[others] = np.where(rare < 0, -1, rare + len(table))
    return codes, (sampled, others)


def blank_out(series: pl.Series, words: Sequence[str]) -> pl.Series:
    """Return the series with null for the words of ``--missing-value``, in any letter case.

    Numbers and dates match by value.

    >>> blank_out(pl.Series([1.5, -999.0]), ["-999"]).to_list()
    [1.5, None]
    """
    if not words:
        return series
    folded = pl.Series([word.strip().lower() for word in words])
    if series.dtype.is_numeric():
        numbers = folded.cast(pl.Float64, strict=False).drop_nulls().to_numpy()
        matches = pl.Series(np.isin(np.asarray(to_column(series)), numbers))
    elif is_text(series) or series.dtype == pl.Date or series.dtype == pl.Datetime:
        text = series.alias("").cast(pl.String).str.strip_chars().str.to_lowercase()
        day = text.str.replace(r"^([0-9]{4}-[0-9]{2}-[0-9]{2}) 00:00:00(\.0+)?$", "${1}")
        matches = text.is_in(folded.implode()) | day.is_in(folded.implode())
    else:
        return series
    return series.alias("").set(matches.fill_null(False), None) if matches.any() else series


def _decimal_scales() -> Vector:
    """Return, by binary exponent, the largest power of ten that leaves floats at most 1 apart.

    It is NaN where that power, or the next, is no exact double of at least 1.
    """
    spacing = 2.0 ** (np.arange(256) - 150.0)
    powers = np.floor(-np.log10(spacing)).astype(int).tolist()
    scales = np.array(
        [10**power if 0 <= power < _EXACT_POWERS else np.nan for power in powers], float
    )
    scales[0] = 1.0  # Zero.
    return scales


_SCALES = _decimal_scales()


def widen(series: pl.Series) -> Vector:
    """Return each value as the double of its shortest decimal spelling, NaN where missing.

    >>> widen(pl.Series([0.2, 1234.56, 1e12, None], dtype=pl.Float32)).tolist()
    [0.2, 1234.56, 1000000000000.0, nan]
    """
    narrow = series.to_numpy()
    if series.dtype != pl.Float32:
        distinct, codes = np.unique(narrow.astype(np.float16), return_inverse=True)
        return np.asarray(distinct.astype(str).astype(np.float64)[codes])
    wide = np.empty(len(narrow))
    for block in row_blocks(len(narrow)):
        wide[block] = _widen_by_rounding(narrow[block])
    is_lost = (np.isnan(wide) & ~np.isnan(narrow)) | ((wide == 0) & (narrow != 0))
    if len(extreme := np.flatnonzero(is_lost)):
        wide[extreme] = pl.Series(narrow[extreme]).cast(pl.String).cast(pl.Float64).to_numpy()
    return wide


def _widen_by_rounding(narrow: NDArray[np.float32]) -> Vector:
    """Return what a trip through text gives, ten times faster; NaN or 0 for extreme values.

    On the coarse grid of decimals, at most one stands for each float. On the next, one always does.
    """
    scale = _SCALES.take((narrow.view(np.uint32) >> 23) & 0xFF)
    scaled = narrow * scale
    coarse = np.rint(scaled) / scale
    fine = np.rint(scaled * 10) / (scale * 10)
    return np.where(coarse.astype(np.float32) == narrow, coarse, fine)
