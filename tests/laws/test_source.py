"""Source: the same values give the same study, and the same predictions, from any file."""

from datetime import date, timedelta
from typing import get_args

import polars as pl
import pyreadstat
import pytest
from laws.studies import FITS as FEATURES
from laws.studies import SEEDS, Case, assert_same, covering, held_out

from outfold.data.files.formats import Format

pytestmark = pytest.mark.slow


def _by_readstat(write, suffix, **settings):
    def save(data, path):
        write(data.to_pandas(date_as_object=True), path := f"{path}.{suffix}", **settings)
        return path

    return save


def _by_polars(write, suffix, **settings):
    def save(data, path):
        write(data, path := f"{path}.{suffix}", **settings)
        return path

    return save


SOURCES = {
    "pandas": lambda data, path: data.to_pandas(),
    "arrow": lambda data, path: data.to_arrow(),
    "dict": lambda data, path: data.to_dict(as_series=False),
    "text": _by_polars(pl.DataFrame.write_csv, "csv"),
    "semicolons": _by_polars(pl.DataFrame.write_csv, "csv", separator=";", decimal_comma=True),
    "parquet": _by_polars(pl.DataFrame.write_parquet, "parquet"),
    "xlsx": _by_polars(pl.DataFrame.write_excel, "xlsx"),
    "dta": _by_readstat(pyreadstat.write_dta, "dta"),
    "sav": _by_readstat(pyreadstat.write_sav, "sav"),
    "por": _by_readstat(pyreadstat.write_por, "por"),
    "xport": _by_readstat(pyreadstat.write_xport, "xpt"),
}
NO_WRITER = {"sas7bdat"}
CASES = [case for seed in SEEDS for case in covering(FEATURES, 1, seed)]


def test_every_format_that_is_read_is_a_source_here():
    formats = {name for literal in get_args(Format) for name in get_args(literal)}
    assert formats - NO_WRITER <= SOURCES.keys()


@pytest.mark.parametrize(
    ("case", "source"),
    [(case, list(SOURCES)[number % len(SOURCES)]) for number, case in enumerate(CASES)],
    ids=str,
)
def test_a_study_is_the_same_from_any_source(case, source, tmp_path):
    result = case.run(source=SOURCES[source](case.data, tmp_path / "old"))
    assert_same(held_out(result), held_out(case.result))
    expected = case.result.refit("m").predict(case.new_rows)
    new_rows = SOURCES[source](case.new_rows, tmp_path / "new")
    assert_same(result.refit("m").predict(new_rows), expected)
    assert_same(case.result.refit("m").predict(new_rows), expected)


@pytest.mark.parametrize("source", SOURCES)
def test_dates_and_gaps_are_the_same_from_any_source(source, tmp_path):
    case = Case(term="text", response="two_classes", gaps="fill")
    days = [date(2020, 1, 13) + timedelta(days=3 * row) for row in range(case.data.height)]
    data = case.data.with_columns(start=pl.Series(days))
    study = {"terms": ["z", "kind", "start"], "where": "start >= '2020-06-01'"}
    result = case.run(data, source=SOURCES[source](data, tmp_path / "old"), **study)
    expected = case.run(data, **study)
    assert_same(held_out(result), held_out(expected))
    assert_same(result.refit().predict(data), expected.refit().predict(data))
