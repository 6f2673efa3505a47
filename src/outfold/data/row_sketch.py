"""A short text by which a model knows the rows that it was fitted to, in any order and any file.

It lists the rows whose hashes are lowest, which is the same random sample of any table that holds
them. Rows with the usual response are left out: a policy without a claim may look the same in two
years, and still be a new observation.
"""

import base64
import zlib
from collections.abc import Sequence
from math import sqrt

import numpy as np

from outfold.base.arrays import Integers, Vector, uniform
from outfold.data.columns import Column, Factor

MOST_COLUMNS = 12
"""Of a model's predictors. So many tell rows apart, and more would only take longer."""
_SIZE = 96  # Distinct rows, which make under 1,000 characters: one cell of a spreadsheet.
_ODD = 0x2545F4914F6CDD1D  # Multiplying by an odd number wraps around, and loses no bits.
_FEWEST_MATCHES = 5  # Fewer may be coincidences, however distinct the training rows were.
_SURE = 4  # Standard errors. A false alarm would refuse honest rows, so it must be very rare.


def sketch_rows(columns: Sequence[Column], response: Vector) -> str:
    """Return the sketch of some rows, as letters and digits."""
    keys = _keys(response)
    usual = int(np.partition(keys, len(keys) // 2)[len(keys) // 2])  # A majority has the middle.
    hashes, counts = _lowest(columns, keys, usual)
    numbers = np.concatenate([[len(keys), usual], hashes[:_SIZE], counts[:_SIZE]])
    return base64.b32encode(zlib.compress(numbers.astype("<u4").tobytes())).decode()


def share_seen(sketch: str, columns: Sequence[Column], response: Vector) -> float:
    """Return about what share of some rows are among the sketched ones; 0 unless that is sure.

    A fresh row is unlike every sketched one about as often as those were unlike each other (Good
    and Turing's estimate). The share is that of such rows which fail to turn up.

    >>> x, y = np.random.default_rng(0).normal(size=(2, 600))
    >>> sketch = sketch_rows([x[:400]], y[:400])
    >>> [share_seen(sketch, [x[rows]], y[rows]) for rows in (slice(200), slice(400, None))]
    [1.0, 0.0]
    """
    numbers = np.frombuffer(zlib.decompress(base64.b32decode(sketch)), "<u4").astype(np.int64)
    (rows, usual), (old, old_counts) = numbers[:2], numbers[2:].reshape(2, -1)
    new, counts = _lowest(columns, _keys(response), usual)
    if len(old) == _SIZE:
        new, counts = new[new <= old[-1]], counts[new <= old[-1]]
    if rows == len(response) and np.array_equal([old, old_counts], [new, counts]):
        return 1.0
    is_seen, singles = np.isin(new, old), np.count_nonzero(old_counts == 1)
    if not singles or is_seen.sum() < _FEWEST_MATCHES:
        return 0.0
    chance = singles / (old_counts.sum() + 1)
    expected = chance * counts.sum()
    share = 1 - counts[~is_seen].sum() / expected
    error = sqrt((1 - chance) * (1 / expected + 1 / singles))
    return float(share) if share > _SURE * error else 0.0


def _lowest(columns: Sequence[Column], response: Integers, usual: int) -> tuple[Integers, Integers]:
    """Return the distinct hashes of the rows with an unusual response, in order, with counts."""
    rows = np.flatnonzero(response != usual)
    combined = response[rows].astype(np.int64)
    for column in columns:
        combined *= _ODD
        combined += _keys(column[rows])
    return np.unique((uniform(combined) * 2**32).astype(np.uint32), return_counts=True)


def _keys(column: Column) -> Integers:
    """Return 32 bits for each value. A number keeps seven digits, which any kind of file holds."""
    if isinstance(column, Factor):
        of_level = [zlib.crc32(level.encode(errors="replace")) for level in column.levels]
        return np.array([*of_level, 0])[column.codes]
    with np.errstate(over="ignore"):
        rounded = column.astype(np.float32) + np.float32(0)  # Adding 0 takes the sign off -0.
    rounded[np.isnan(rounded)] = np.nan
    return rounded.view(np.uint32)
