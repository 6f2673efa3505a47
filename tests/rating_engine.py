"""Pricing rows from a rating table by hand, as a rating engine would."""

import numpy as np
import polars as pl


def lines_holding(table, rows):
    """Return, for each row, which of a table's lines hold it."""
    holds = np.ones((rows.height, table.height), dtype=bool)
    for name in rows.columns:
        values = rows[name].to_list()
        if name in table.columns:
            keys = table[name].to_list()
            holds &= [[key == value for key in keys] for value in values]
        elif f"{name}_above" in table.columns:
            ends = list(zip(table[f"{name}_above"], table[f"{name}_up_to"], strict=True))
            for_gaps = table.get_column(f"{name}_missing", default=pl.Series([False] * len(ends)))
            holds &= [
                for_gaps.to_list()
                if value is None
                else [
                    not is_gap and (a is None or value > a) and (b is None or value <= b)
                    for (a, b), is_gap in zip(ends, for_gaps, strict=True)
                ]
                for value in values
            ]
    return holds


def by_hand(rating, rows):
    """Return the base times, or plus, each row's one line in every table."""
    total = np.full(rows.height, rating.base)
    for table in rating.tables.values():
        holds = lines_holding(table, rows)
        assert (holds.sum(axis=1) == 1).all()
        values = table[rating.measures[0]].to_numpy()[holds.argmax(axis=1)]
        total = total * values if rating.link == "log" else total + values
    return total


def tallied_totals(model, rating, term):
    """Return a table's totals over the risks that the run tallied. It has lines for others too."""
    table, cells = rating.tables[term], model.gathered.tables[term]
    points = cells.points()
    risks = {axis.column: axis.key_type.series(points[axis.column]) for axis in cells.axes}
    lines = table[lines_holding(table, pl.DataFrame(risks)).argmax(axis=1)]
    return (*lines[:, -4:-1].sum().row(0), table[:, -1].sum())
