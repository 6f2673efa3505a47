"""Times of day. From any source, a model sees one as a share of the day, so noon is 0.5.

That is the unit of dates and durations too, so all three can be added.
"""

import polars as pl

_CLOCK = (
    r"(?i)^(?P<hours>[0-9]{1,4}):(?P<minutes>[0-5][0-9])"
    r"(?::(?P<seconds>[0-5][0-9](?:[.,][0-9]+)?))?(?: ?(?P<half>[ap])\.?m\.?)?$"
)


def since_midnight(texts: pl.Series) -> pl.Series:
    """Return the microseconds of times such as ``9:30 pm`` or ``36:00:00``; null for other text.

    >>> since_midnight(pl.Series(["0:00:01,5", "12:01 am", "13:00 pm", "noon"])).to_list()
    [1500000, 60000000, None, None]
    """
    written, half = pl.col("hours").cast(pl.Int64), pl.col("half").str.to_lowercase()
    hours = (
        pl.when(half.is_null())
        .then(written)
        .when(written <= 12)
        .then(written % 12 + 12 * (half == "p"))
    )
    seconds = pl.col("seconds").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    total = 3600 * hours + 60 * pl.col("minutes").cast(pl.Int64) + seconds
    parts = texts.alias("").str.extract_groups(_CLOCK).struct.unnest()
    return parts.select((total * 1e6).round().cast(pl.Int64)).to_series()


def as_times(microseconds: pl.Series) -> pl.Series:
    """Return times of day or, if any lies outside a day, durations."""
    spans = microseconds.cast(pl.Duration("us"))
    if (microseconds < 0).any() or (spans.dt.total_days() > 0).any():
        return spans
    return (microseconds * 1000).cast(pl.Time)
