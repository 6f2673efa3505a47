"""The spellings of a missing cell."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from outfold.data.columns import is_text, to_column

MISSING_MARKERS = (
    *("na", "n/a", "#n/a", "#na", "n.a.", "<na>", "#nv"),
    *("nan", "-nan", "nat", "null", "(null)", "\\n", ".", "?"),
)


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
