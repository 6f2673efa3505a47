"""A rating table as a file: a workbook, CSV or JSON."""

import json
import math
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl

from outfold.data.names import unused_name
from outfold.effects.rating import RatingTable
from outfold.errors import OutfoldError
from outfold.report.atomic import replacing
from outfold.report.checksums import BLANK_CHECKSUM, fill_checksum
from outfold.report.frame_files import write_frame
from outfold.report.output_file import OutputFile

_SUFFIXES = (".xlsx", ".csv", ".json")
BASE_LINE, UNSEEN_LINE = "(base)", "(unseen level)"


class TariffFile(OutputFile):
    """A rating table, whose format follows from its name."""

    def check(self) -> None:
        """Refuse a path that cannot or must not be written, or that names no format."""
        _check_suffix(self.path)
        super().check()

    def write(self, rating: RatingTable, facts: Mapping[str, str]) -> None:
        """Write the table, with some ``facts`` on where it came from."""
        if (suffix := self.path.suffix.lower()) == ".csv":
            self.check()
            write_frame(_one_frame(rating), self.path)
            return
        if suffix == ".xlsx":
            from outfold.report.tariff_workbook import tariff_workbook

            content = tariff_workbook(rating, facts)
        else:
            content = _json(rating, facts)
        self.check()
        with replacing(self.path) as file:
            file.write(content)


def _check_suffix(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise OutfoldError(
            f"Cannot write a rating table to {str(path)!r}. End its name with .xlsx, .csv or .json."
        )


def _one_frame(rating: RatingTable) -> pl.DataFrame:
    """Return the base, and then every table's lines, with the keys of other tables blank."""
    names = dict.fromkeys(name for frame in rating.frames.values() for name in frame.columns)
    keys = [name for name in names if name not in rating.measures]
    term, note, measure = unused_name("term", keys), unused_name("note", keys), rating.measures[0]
    about = " ".join([rating.heading, *rating.notes])
    parts = [pl.DataFrame({term: [BASE_LINE], measure: [rating.base], note: [about]})]
    for text, frame in rating.frames.items():
        parts.append(frame.hstack([pl.Series(term, [text] * frame.height)]))
    for text, value in rating.unseen.items():
        parts.append(pl.DataFrame({term: [f"{text} {UNSEEN_LINE}"], measure: [value]}))
    whole = pl.concat(parts, how="diagonal_relaxed")
    order = (term, *keys, *rating.measures, note)
    return pl.DataFrame([whole.get_column(name) for name in order if name in whole.columns])


def _json(rating: RatingTable, facts: Mapping[str, str]) -> bytes:
    content = {
        "checksum": BLANK_CHECKSUM,
        "model": rating.model,
        "link": rating.link,
        "base": rating.base,
        "base_levels": rating.base_levels,
        "exposure": rating.exposure,
        "rule": rating.rule,
        "largest_error": rating.largest_error,
        "balance": rating.balance,
        "unseen": rating.unseen,
        "intervals": rating.intervals,
        "notes": rating.notes,
        "source": facts,
        "tables": {term: frame.to_dicts() for term, frame in rating.frames.items()},
    }
    return fill_checksum(json.dumps(_plain(content), indent=1, allow_nan=False).encode() + b"\n")


def _plain(value: Any) -> Any:
    """Return the value for JSON: dates and infinities as text, and durations as days."""
    if isinstance(value, Mapping):
        return {key: _plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    if isinstance(value, timedelta):
        return value / timedelta(days=1)
    return value.isoformat() if hasattr(value, "isoformat") else value
