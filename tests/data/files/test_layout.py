"""However a text file is laid out, it gives the clean file's table or says why not."""

import csv
import gzip
import io
import os
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from outfold.base.errors import DataError
from outfold.data.files.reading import read_table
from outfold.options.reading import ReadOptions

HEADER = "region,start,amount,claims\n"
ROWS = [
    "North,2024-01-15,1234.5,0\n",
    "Süd,2024-02-01,20.25,2\n",
    "East,2024-03-28,-310.0,12\n",
    "North,2023-12-05,45.0,1\n",
]
BODY = "".join(ROWS)
CLEAN = HEADER + BODY
EXPECTED = pl.DataFrame(
    {
        "region": ["North", "Süd", "East", "North"],
        "start": [date(2024, 1, 15), date(2024, 2, 1), date(2024, 3, 28), date(2023, 12, 5)],
        "amount": [1234.5, 20.25, -310.0, 45.0],
        "claims": [0, 2, 12, 1],
    }
)
QUOTED = "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines())
ALIGNED = """\
region       start  amount claims
North   2024-01-15  1234.5      0
Süd     2024-02-01   20.25      2
East    2024-03-28  -310.0     12
North   2023-12-05    45.0      1
"""
FOOTNOTES = "".join(
    f"{number}. A remark on the source, with a comma.\n" for number in range(1, 150)
)


def with_row_names(separator):
    """Return the table as R's write.table saves it."""
    header, *rows = (line.replace(",", separator) for line in QUOTED.splitlines(keepends=True))
    return header + "".join(f'"{number}"{separator}{row}' for number, row in enumerate(rows, 1))


SAME = {
    "single spaces": CLEAN.replace(",", " "),
    "aligned": ALIGNED,
    "aligned with thousands": ALIGNED.replace(" 1234.5", "1,234.5"),
    "aligned under a rule": ALIGNED.replace(
        "claims\n", "claims\n------  ----------  ------ ------\n"
    ),
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n") + "\x1a",
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "continental": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " ,\xa0"),
    "quoted": QUOTED,
    "spaces around quotes": QUOTED.replace(",", " , "),
    "empty rows": "\n" + HEADER + "\n" + ROWS[0] + ",,,\n  \n" + "".join(ROWS[1:]) + "\n\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "spare separator on rows": HEADER + BODY.replace("\n", ",\n"),
    "spare separator on header": HEADER.replace("\n", ",\n") + BODY,
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
    "gzip": gzip.compress(CLEAN.encode()),
}
SKIPPED = {
    "write.table": (with_row_names(" "), "first col"),
    "write.table with tabs": (with_row_names("\t").replace('"', ""), "first col"),
    "write.table with commas": (with_row_names(","), "first col"),
    "aligned with a title": ("Claims by region, 2024\n\n" + ALIGNED, "line 1"),
    "long footnotes": (CLEAN + "\n" + FOOTNOTES, "149 rows below"),
    "long footnotes with no gap": (CLEAN + "Notes on the table\n" + FOOTNOTES, "150 rows below"),
    "long footnotes under tabs": (CLEAN.replace(",", "\t") + "---\n" + FOOTNOTES, "150 rows below"),
    "title": ("Claims by region\n\n" + CLEAN, "line 1"),
    "padded title": ("Claims, 2024,,\n,,,\n" + CLEAN, "line 1"),
    "export details": ("Run,2024-05-01\nRows,4\n" + CLEAN, "2 rows above"),
    "group names": ("Policy,,Money,\n" + CLEAN, "Policy"),
    "footer": (CLEAN + "\n(4 rows affected)\n", "line 7"),
    "joined files": (HEADER + ROWS[0] + HEADER + "".join(ROWS[1:]), "line 3"),
    "row index": ("," + HEADER + "".join(f"{i},{row}" for i, row in enumerate(ROWS)), "first col"),
}
REFUSED = {
    "cut short under two columns": ("a,x\nk,1\nl,3\nNew York\n", "line 4 .* has 1"),
    "every row shifted": ("id,x\n1,2,5\n2,3,5\n", "2 cells, but line 2"),
    "open quote on the last line": (CLEAN + 'East,2024-01-01,1,"2\n', "quote .* line 6"),
    "spaced and ragged": ("city size\nNew York 8\nRome 3\nOslo 1\n", "line 2 .* has 3"),
    "empty": ("", "is empty"),
    "only spaces": (" \n,,\n", "is empty"),
    "only a header": (HEADER, "no rows of data"),
    "no header": (BODY, "no header.*--header-row 1"),
    "long line": (CLEAN + "East,2024-01-01,1,234.5,3\n", "4 cells, but line 6 .* has 5"),
    "shift into an empty cell": (CLEAN + "East,2024-01-01,1,234.5,\n", "line 6 .* has 5"),
    "cut short": (CLEAN + "East,2024-01-01,1", "line 6 .* has 3"),
    "open quote": (CLEAN.replace("East", '"East'), "quote .* line 4"),
    "stray quotes": (CLEAN.replace("Süd", '"Süd').replace("East", 'East"'), "lines 3 to 4"),
    "same name": (CLEAN.replace("claims", " amount"), "named 'amount'"),
    "units": (HEADER + ",day,EUR,count\n" + BODY, "--header-row 1 or --header-row 2"),
    "two tables": (CLEAN + "\nzone,end,paid,open\n" + BODY, "Another table.*line 7"),
    "cp1252": (CLEAN.encode("cp1252"), "Line 3 is not UTF-8.*--encoding"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding"),
    "bare utf-16": ("a,b\n1,2\n".encode("utf-16-le"), "--encoding"),
    "web page": ("<html><table></table></html>", "HTML"),
}


@pytest.mark.parametrize("case", SAME)
def test_saved_forms_give_the_clean_table(load, case):
    table = load(SAME[case])
    assert_frame_equal(table.frame, EXPECTED)
    assert (table.faults, table.notes) == ({}, ())


@pytest.mark.parametrize("case", SKIPPED)
def test_what_surrounds_the_table_is_skipped_with_a_note(load, case):
    content, noted = SKIPPED[case]
    table = load(content)
    assert_frame_equal(table.frame, EXPECTED)
    assert len(table.notes) == 1
    assert noted in table.notes[0]


@pytest.mark.parametrize("case", REFUSED)
def test_a_doubtful_file_is_refused_with_its_cause(load, case):
    content, cause = REFUSED[case]
    with pytest.raises(DataError, match=f"data.csv.*{cause}"):
        load(content)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace(",", " "), {"separator": "space"}),
        (HEADER + ",day,EUR,count\n" + BODY, {"header_row": 1}),
        ("a,b,c,d\n1,2,3,4\n\n" + CLEAN, {"header_row": 4}),
    ],
)
def test_the_option_named_settles_the_file(load, content, options):
    assert_frame_equal(load(content, **options).frame, EXPECTED)


@pytest.mark.parametrize("row", [2, 99])
def test_a_header_row_with_nothing_on_it_is_refused(load, row):
    with pytest.raises(DataError, match=f"--header-row is {row}"):
        load("Title\n\n" + CLEAN, header_row=row)


def test_a_header_with_a_gap_is_not_taken_for_a_title(load):
    table = load("name,,size\nann,x,unknown\nbob,y,2\ncy,z,3\ndi,w,4\n")
    assert table.frame.columns == ["name", "column_B", "size"]
    assert table.frame.height == 4


def test_names_that_look_like_patterns_are_plain_names(load):
    table = load("^a.*$,*,text\nx,5%,2024-01-02\ny,6%,NA\nz,9%,2024-01-03\n")
    assert table.frame.columns == ["^a.*$", "*", "text"]
    assert table.frame.row(0) == ("x", 0.05, date(2024, 1, 2))


def test_aligned_columns_may_have_gaps_and_inner_spaces(load):
    lines = [
        "city      sum insured  n",
        "New York         12.5  1",
        "Rome                   2",
        "La Paz              3  5",
    ]
    table = load("\n".join(lines))
    assert table.frame.columns == ["city", "sum insured", "n"]
    assert table.frame.rows() == [("New York", 12.5, 1), ("Rome", None, 2), ("La Paz", 3, 5)]


@pytest.mark.parametrize(
    "lines",
    [
        ["full name", "Ann Lee", "Bo Ray"],
        ["term", "12 months", "24 months"],
        ["area", "zone 1", "zone 2", "city"],
    ],
)
def test_one_column_with_spaces_in_it_stays_one(load, lines):
    assert load("\n".join(lines)).frame.to_dict(as_series=False) == {lines[0]: lines[1:]}


def test_phrases_in_the_first_column_are_no_footnotes(load):
    rows = "".join(f"Branch number {number},{number % 7},\n" for number in range(100))
    assert load("name,x,z\nHQ,1,2\n\n" + rows).frame.height == 101


def test_years_can_be_names(load):
    assert load("region,2023,2024\nA,1,2\nB,3,4\n").frame.columns == ["region", "2023", "2024"]


def test_a_sparse_first_or_last_row_is_data(load):
    table = load("id,a,b,c\nP1,,,\nP2,1,2,3\nP3,4,5,7\nP4,,,\n")
    assert table.frame["id"].to_list() == ["P1", "P2", "P3", "P4"]


def test_inch_marks_lose_no_rows(load):
    table = load('part,n\n5" nail,1\nbolt,2\n7" nail,4\n')
    assert table.frame["part"].to_list() == ['5" nail', "bolt", '7" nail']


def test_lines_are_counted_as_an_editor_shows_them(load):
    table = load('Title\n\nnote,x\n"two\nlines",1\n\nb,oops\nc,3\nd,5\n')
    assert "'oops' on line 7" in table.faults["x"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN + "Total,,989.75,15\n",
        CLEAN + ",,989.75,15\n",
        CLEAN + "All regions,,990,\n",
        CLEAN + "Grand Total:,2024-12-31,5,5\n",
        HEADER + "Total,,989.75,15\n" + BODY,
        HEADER + "".join(ROWS[:2]) + "West Total,,1254.75,2\n" + "".join(ROWS[2:]),
    ],
)
def test_totals_are_refused_until_dropped_or_kept(load, content):
    with pytest.raises(DataError, match=r"totals row on line .*--totals drop"):
        load(content)
    dropped = load(content, totals="drop")
    assert_frame_equal(dropped.frame, EXPECTED)
    assert "Dropped 1 totals row" in dropped.notes[0]
    assert load(content, totals="keep").frame.height == 5


def test_a_total_label_does_not_spoil_a_column_of_numbers(load):
    table = load("year,paid\n2021,5\n2022,6\n2023,7\nTotal,18\n", totals="drop")
    assert table.frame["year"].to_list() == [2021, 2022, 2023]


@pytest.mark.parametrize(
    "content",
    [
        "cover,paid\nTotal,10\nPartial,4\nTotal,12\nPartial,3\nTotal,9\n",
        "loss,paid\nDent,10\nGlass,4\nDent,12\nTotal loss,900\n",
        "x,y\n1,5\n2,4\n3,8\n6,1\n",
    ],
)
def test_data_that_resembles_totals_is_kept(load, content):
    assert load(content).frame.height == content.count("\n") - 1


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.text('ab ,;|"\t\n', max_size=6).map("k{}z".format),
            st.floats(-1e12, 1e12),
            st.integers(-(10**14), 10**14) | st.none(),
        ),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t|"),
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, separator):
    output = io.StringIO()
    csv.writer(output, delimiter=separator).writerows([("k", "x", "n"), *rows])
    path = tmp_path_factory.mktemp("written") / "data.csv"
    path.write_bytes(output.getvalue().encode())
    options = ReadOptions(decimal=".", totals="keep", text=("k",))
    assert read_table(path, options).frame.rows() == rows


@pytest.mark.skipif("OUTFOLD_DATA" not in os.environ, reason="needs OUTFOLD_DATA")
@pytest.mark.parametrize("name", ["auto", "autoclaims", "lgpif", "noise", "prostate"])
def test_public_data_loads_as_published(name):
    path = Path(os.environ["OUTFOLD_DATA"]) / f"{name}.csv"
    plain = pl.read_csv(path, infer_schema_length=None)
    table = read_table(path)
    assert_frame_equal(table.frame, plain.with_columns(pl.col(pl.String).str.strip_chars()))
    assert (table.faults, table.notes) == ({}, ())


def test_a_single_column_may_have_decimal_commas(load):
    assert load("x\n1,5\n2\n-0,25\n").frame["x"].to_list() == [1.5, 2, -0.25]


def test_the_third_of_three_numbered_rows_is_not_their_total(load):
    assert load("id,age,area\n1,30,city\n2,45,town\n3,,city\n").frame.height == 3
