"""Time zones that are known only as offsets from UTC, such as ``+05:30``.

polars accepts only named zones, so an offset gets a zone whose clock shows the same times.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, timedelta
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

# Zones with no summer time, by their minutes east of UTC.
_PART_HOUR_ZONES = {
    -570: "Pacific/Marquesas",
    270: "Asia/Kabul",
    330: "Asia/Kolkata",
    345: "Asia/Kathmandu",
    390: "Asia/Yangon",
    570: "Australia/Darwin",
}
_OFFSET = "([+-])([0-9]{2}):?([0-9]{2})?"
_CLOCK_WITH_OFFSET = f"(?i):[0-9]{{2}}(?:[.,][0-9]+)? ?(?:utc|gmt)?{_OFFSET}$"
_POLARS_SWITCH = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_switching = threading.RLock()


def names_an_offset(schema: str) -> bool:
    """Return whether the text of an Arrow schema has an offset that polars would refuse."""
    return re.search("[+-][0-9]{2}:(?!00)[0-9]{2}", schema) is not None


@contextmanager
def accepting_offsets() -> Iterator[None]:
    """Let polars load columns with any offset. They must then go through ``name_zone``."""
    with _switching:
        was_set = _POLARS_SWITCH in os.environ
        os.environ.setdefault(_POLARS_SWITCH, "1")
        try:
            yield
        finally:
            if not was_set:
                del os.environ[_POLARS_SWITCH]


def name_zone(series: pl.Series) -> pl.Series:
    """Return the series, in a named zone if its type has an offset."""
    kind = series.dtype
    if not isinstance(kind, pl.Datetime) or not (
        offset := re.fullmatch(_OFFSET, kind.time_zone or "")
    ):
        return series
    minutes = (60 * int(offset[2]) + int(offset[3] or 0)) * (-1 if offset[1] == "-" else 1)
    return _at_offset(series.to_physical().cast(pl.Datetime(kind.time_unit)), minutes)


def shows_zone(text: pl.Series) -> bool:
    """Return whether any time in the text bears an offset, or says that it is in UTC."""
    return bool(text.str.contains(f"{_CLOCK_WITH_OFFSET}|[0-9] ?(?:z|utc|gmt)$").any())


def on_clock_of(times: pl.Series, zone: str) -> pl.Series:
    """Return dates or times that bear no zone as the instants when its clock showed them.

    A time that the clock shows twice is the first. One that it skips is an hour later.
    """
    clock = times.alias("").cast(pl.Datetime("us"))
    shown, later = (
        each.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for each in (clock, clock + timedelta(hours=1))
    )
    return shown.fill_null(later)


def in_written_zone(utc: pl.Series, text: pl.Series) -> pl.Series:
    """Return times in UTC in the zone that their text shows, if it shows one."""
    if not text.drop_nulls().head(1).str.contains(_CLOCK_WITH_OFFSET).any():
        return utc
    sign, hours, minutes = text.str.extract_groups(_CLOCK_WITH_OFFSET).struct.unnest()
    size = 60 * hours.cast(pl.Int64) + minutes.cast(pl.Int64).fill_null(0)
    return in_zone_of(utc, size.zip_with(sign == "+", -size))


def in_zone_of(utc: pl.Series, minutes: pl.Series) -> pl.Series:
    """Return times in UTC, which bear no zone, in a zone that has each one's offset.

    They come back as they are if all offsets are zero, or no one zone has them all.
    """
    known = pl.DataFrame({"utc": utc, "minutes": minutes}).drop_nulls("utc")
    offsets = known["minutes"].unique().to_list()
    if None in offsets or not any(offsets):
        return utc
    if len(offsets) == 1:
        return _at_offset(utc, offsets[0])
    zone = _zone_with_summer_time(known)
    return utc if zone is None else _in_zone(utc, zone)


def _at_offset(utc: pl.Series, minutes: int) -> pl.Series:
    if minutes % 60 == 0 and -12 <= minutes // 60 <= 14:
        return _in_zone(utc, f"Etc/GMT{-minutes // 60:+d}")
    if minutes in _PART_HOUR_ZONES:
        return _in_zone(utc, _PART_HOUR_ZONES[minutes])
    # No zone keeps this offset all year. The local clock alone still gives the right periods.
    return utc + timedelta(minutes=minutes)


def _zone_with_summer_time(known: pl.DataFrame) -> str | None:
    examples = known.unique("minutes").rows()
    clock = known["utc"] + (known["minutes"] * 60_000).cast(pl.Duration("ms"))
    for name in sorted(available_timezones()):
        zone = ZoneInfo(name)
        may_fit = "/" in name and all(
            time.replace(tzinfo=UTC).astimezone(zone).utcoffset() == timedelta(minutes=minutes)
            for time, minutes in examples
        )
        if may_fit and _shows_clock(known["utc"], name, clock):
            return name
    return None


def _shows_clock(utc: pl.Series, zone: str, clock: pl.Series) -> bool:
    try:
        local = _in_zone(utc, zone).dt.replace_time_zone(None)
    except pl.exceptions.ComputeError:  # The system knows a newer zone than polars does.
        return False
    return local.dt.epoch("ms").equals(clock.dt.epoch("ms"))


def _in_zone(utc: pl.Series, zone: str) -> pl.Series:
    return utc.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
