"""A column gets the type and values that its author meant, or a fault that names a cell."""

import re
from datetime import date, datetime
from math import inf

import polars as pl
import pytest

from outfold.base.errors import DataError

DAYS = [date(2024, 1, 31), date(2024, 2, 1)]
TIMES = [datetime(2024, 1, 31, 15, 4), datetime(2024, 2, 1, 0, 30)]

READ = [
    (["1", "-2", "+3", ""], [1, -2, 3, None]),
    (["1", "2.5", "1e3", "inf", "-Infinity"], [1.0, 2.5, 1000.0, inf, -inf]),
    (["1", "NA", "#N/A", "n/a", "NULL", "NaN", "."], [1, *[None] * 6]),
    (["1,234.5", "1,234", "12"], [1234.5, 1234.0, 12.0]),
    (["1,234,567", "1,001", "12,34,567"], [1234567, 1001, 1234567]),
    (["1.234,5", "1.234", "0,125", "1,5e3"], [1234.5, 1234.0, 0.125, 1500.0]),
    (["1\u202f234,5", "2 000"], [1234.5, 2000.0]),
    (["1'234.50", "7"], [1234.5, 7.0]),
    (["1.234", "2.125"], [1.234, 2.125]),
    (["1.234", "2", "3.125", "0"], [1.234, 2.0, 3.125, 0.0]),
    (["1.250", "850", "2.5"], [1.25, 850.0, 2.5]),
    (["2008/09", "2009/10"], ["2008/09", "2009/10"]),
    (["2008/09", "2008/10"], [date(2008, 9, 1), date(2008, 10, 1)]),
    (["(1,200.50)", "3.5-", "\u22124", "\uff11\uff12"], [-1200.5, -3.5, -4.0, 12.0]),
    (["$1,200.50", "-$3", "($4.00)", "$ (5)", "0"], [1200.5, -3.0, -4.0, -5.0, 0.0]),
    (["12,50 €", "3 €"], [12.5, 3.0]),
    (["7.1%", "100 %", "0"], [0.071, 1.0, 0.0]),
    (["0007.50", "0010.00"], [7.5, 10.0]),
    (["TRUE", "false", "True", "NA", ""], [True, False, True, None, None]),
    (["007", "012", "103", "NA"], ["007", "012", "103", None]),
    (["12345678901234567", "12345678901234568"], ["12345678901234567", "12345678901234568"]),
    (["1", "2", "1", "C6", "F7"], ["1", "2", "1", "C6", "F7"]),
    (["0", "1-2", "3+", "0"], ["0", "1-2", "3+", "0"]),
    (["EU", "NA", "AS", "#N/A"], ["EU", "NA", "AS", None]),
    (["North", "NA", "South"], ["North", None, "South"]),
    (["None", "Basic", "-", "Full"], ["None", "Basic", "-", "Full"]),
    (["12 months", "24 months"], ["12 months", "24 months"]),
    (["New\xa0York", "New York"], ["New York", "New York"]),
    (["=1+1", "<b>", "$", "%"], ["=1+1", "<b>", "$", "%"]),
    (["2024-01-31", "2024-02-01", "NA"], [*DAYS, None]),
    (["2024/1/31", "2024.02.01"], DAYS),
    (["31/01/2024", "01/02/2024"], DAYS),
    (["1/31/24", "2/1/24"], DAYS),
    (["31.01.2024", "1. 2. 2024"], DAYS),
    (["31 Jan 2024", "1st February 2024"], DAYS),
    (["31-Jan-24", "01FEB2024"], DAYS),
    (["Jan 31, 2024", "Thursday, February 1, 2024"], DAYS),
    (["2024-01-31 00:00:00", "2024-02-01T00:00"], DAYS),
    (["2024-02", "Feb 2024", "02/2024"], [DAYS[1]] * 3),
    (["2024-01-31T15:04:00.000", "2024-02-01 00:30"], TIMES),
    (["1/31/2024 3:04 PM", "2/1/2024 12:30:00 AM"], TIMES),
    (["2024-01-31T15:04:00Z", "2024-02-01T01:30:00+01:00"], TIMES),
]
FAULTS = [
    (["1", "2", "tbc", "4"], "'tbc' on line 4 is not one.*--text x"),
    (["10", "2O", "30", "40"], "'2O' on line 3"),
    (["1.5", "-", "2"], "'-' on line 3"),
    (["1.5", "None", "2"], "'None' on line 3"),
    (["n.k."] * 9 + ["1.5", "2", "7"], r"line 2 \(and 8 more\)"),
    (["1", "#DIV/0!", "2"], "error '#DIV/0!' on line 3"),
    (["a", "#REF!", "b"], "error '#REF!' on line 3"),
    (["1,234", "12"], "'1,234' on line 2.*--decimal"),
    (["850", "1.250"], "'1.250' on line 3.*--decimal"),
    (["1.253", "850"], "'1.253' on line 2.*--decimal"),
    (["25.000", "0"], "'25.000' on line 2.*--decimal"),
    (["1.5", "2,5"], "mixes decimal marks: '1.5' on line 2 and '2,5' on line 3"),
    (["1.5", "12,34,5"], "'12,34,5' on line 3"),
    (["$1", "€2"], "mixes currencies"),
    (["5%", "0.1"], "mixes percentages"),
    (["1.5 kg", "2 kg"], "unit, such as '1.5 kg'"),
    (["18", "07", "45"], "'07' on line 3 has a leading zero"),
    (["North", "South", "north"], "'North' on line 2 and 'north' on line 4"),
    (["01/02/2024", "01/03/2024"], "'01/02/2024' on line 2.*'%d/%m/%Y' or.*'%m/%d/%Y'"),
    (["01.02.2024", "03.04.2024"], "'%d.%m.%Y'"),
    (["31/01/2024", "01/31/2024"], "mixes day-first"),
    (["2024-01-31", "2024-02-30"], "'2024-02-30' on line 3"),
    (["31/31/2024", "01/02/2024"], "on line"),
    (["2024-01-31", "soon", "2024-02-01"], "'soon' on line 3"),
    (["2024-01-31 25:00", "2024-01-31 10:00"], "line 2"),
    (["31/01/55", "01/02/80"], "century"),
    (["24-01-15", "23-02-16"], "year comes first or last"),
    (["Jan-24", "Feb-24"], "--date-format"),
]


@pytest.mark.parametrize(("cells", "expected"), READ, ids=lambda cells: str(cells[0]))
def test_cells_are_read_as_meant(load_column, cells, expected):
    table = load_column(cells)
    assert table.faults == {}
    assert table.frame["x"].to_list() == expected
    assert table.frame["x"].dtype == pl.Series(expected).dtype


@pytest.mark.parametrize(("cells", "message"), FAULTS, ids=lambda value: str(value[0]))
def test_a_doubtful_column_stays_text_with_a_fault(load_column, cells, message):
    table = load_column(cells)
    assert list(table.faults) == ["x"]
    assert re.search(f"^Column 'x' .*{message}", table.faults["x"])
    assert table.frame["x"].to_list() == cells


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234", "12"], {"decimal": "."}, [1234, 12]),
        (["1,234", "12"], {"decimal": ","}, [1.234, 12.0]),
        (["1.001", "12"], {"decimal": ","}, [1001, 12]),
        (["01/02/2024"], {"date_format": "%d/%m/%Y"}, [date(2024, 2, 1)]),
        (["01/02/2024"], {"date_format": "%m/%d/%Y"}, [date(2024, 1, 2)]),
        (["01/02/24 10:30"], {"date_format": "%d/%m/%Y"}, [datetime(2024, 2, 1, 10, 30)]),
        (["01/02/24"], {"date_format": "%d/%m/%Y"}, [date(2024, 2, 1)]),
        (["2024-01-02"], {"date_format": "%d/%m/%Y"}, [date(2024, 1, 2)]),
        (["20240131", "20240201"], {"date_format": "%Y%m%d"}, DAYS),
        (["12", "7"], {"date_format": "%Y%m%d"}, [12, 7]),
        (["Feb-24"], {"date_format": "%b-%y"}, [DAYS[1]]),
        (["1", "-", "TBC", "-9.0"], {"missing_value": ("-", "tbc", "-9")}, [1, None, None, None]),
        (["1", "NA", "tbc", ""], {"text": ("X",)}, ["1", "NA", "tbc", None]),
    ],
)
def test_an_option_settles_the_column(load_column, cells, options, expected):
    table = load_column(cells, **options)
    assert table.faults == {}
    assert table.frame["x"].to_list() == expected


def test_a_cell_that_contradicts_the_decimal_option_is_named(load_column):
    assert "'1.5' on line 2" in load_column(["1.5", "2"], decimal=",").faults["x"]


def test_a_point_in_a_semicolon_file_may_mark_thousands(load_column):
    assert "--decimal" in load_column(["1.234", "12"], between=";").faults["x"]


def test_other_columns_show_the_decimal_mark(load):
    assert load('a,b\n"1,234",1.5\n7,2\n').frame["a"].to_list() == [1234, 7]
    assert load("a;b\n1,234;1,5\n7;2\n").frame["a"].to_list() == [1.234, 7]
    assert load("a;b\n1.234;1,5\n7;2\n").frame["a"].to_list() == [1234, 7]


def test_other_columns_show_the_order_of_day_and_month(load):
    assert load("a,b\n01/02/2024,31/01/2025\n").frame["a"][0] == date(2024, 2, 1)
    assert load("a,b\n01/02/2024,01/31/2025\n").frame["a"][0] == date(2024, 1, 2)
    assert "a" in load("a,b,c\n01/02/2024,01/31/2025,31/01/2025\n").faults


def test_one_late_bad_cell_is_found_and_spares_other_columns(load):
    table = load("a,b\n" + "1,2.5\n" * 150_000 + "x,3\n")
    assert list(table.faults) == ["a"]
    assert "'x' on line 150002" in table.faults["a"]
    assert table.frame["b"].sum() == 375_003


@pytest.mark.parametrize(
    ("content", "noted"),
    [
        ("x\n007\n012\n", "leading zeros"),
        ("x\n5%\n6%\n", "fractions"),
        ("x\nEU\nNA\n", "kept as a level"),
        ("x\nred\nNA\n", "read as missing"),
        ("start_date\n45306\n45323\n", "may be dates"),
    ],
)
def test_a_reading_that_may_surprise_is_noted(load, content, noted):
    (note,) = load(content).notes
    assert noted in note


def test_a_mistyped_text_column_gets_a_suggestion(load):
    with pytest.raises(DataError, match="Did you mean 'policy'"):
        load("policy,x\n1,2\n", text=("polcy",))
