"""One description of a document serves a terminal and a notebook."""

import polars as pl

from outfold.display.blocks import Block, blocks_html, blocks_text, frame_block

RATES = pl.DataFrame(
    {"region": ["north", "東京"], "relativity": [1.0, 1.234567], "lower": [None, None]}
)


def test_a_frame_keeps_its_blank_columns_and_lines_up_wide_characters():
    assert blocks_text([frame_block("region", RATES, most=12, measures=2)]).splitlines() == [
        "region",
        "  region  relativity  lower",
        "  north            1",
        "  東京         1.235",
    ]


def test_a_long_frame_shows_lines_from_its_first_to_its_last():
    ages = pl.DataFrame({"age": range(101), "effect": [0.5] * 101})
    title, _, *lines = blocks_text([frame_block("age", ages, most=3, measures=1)]).splitlines()
    assert title == "age: 3 of 101 lines"
    assert [line.split()[0] for line in lines] == ["0", "50", "100"]


def test_users_text_stays_text_in_every_part_of_a_block():
    odd = "<b>\x1b[31m"
    table = frame_block("", pl.DataFrame({odd: [odd]}), most=2, measures=0).table
    blocks = [Block(odd, odd, table, items=[odd], code=[odd])]
    assert blocks_text(blocks).count(r"<b>\x1b[31m") == 6
    assert blocks_html(blocks).count(r"&lt;b&gt;\x1b[31m") == 6
