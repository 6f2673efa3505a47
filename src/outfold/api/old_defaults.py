"""Keeping the meaning of a run that was saved when the response had other defaults.

Such a run fitted 0 and 1 by least squares, took the later of two labels in the alphabet as the
event, and dropped every row with a blank response.
"""

from dataclasses import replace

import numpy as np

from outfold.api.run_folder import Run
from outfold.data.columns import Factor
from outfold.data.names import Names, quote_name
from outfold.data.prepare import alphabetical, read_column
from outfold.data.table import Table
from outfold.options.study import Options
from outfold.study.settle import select_rows


def with_recorded_family(run: Run) -> Run:
    """Return the run with its family among its options, unless today's default must give it."""
    record = run["study"]
    if "event" in record or run["result"].get("family") != "gaussian":
        return run
    return {**run, "study": {**record, "options": {"family": "gaussian", **record["options"]}}}


def with_recorded_response(options: Options, run: Run, table: Table) -> Options:
    """Return the options that read the table's response as the run did."""
    if "event" in run["study"]:
        return options
    name = run["result"]["roles"]["response"]
    rows = select_rows(table, Names(table.frame.columns), options.where)
    response = read_column(table, name, rows)
    if isinstance(response, Factor):
        labels = {response.levels[code] for code in np.unique(response.codes) if code >= 0}
        if len(labels) == 2 and options.event is None:
            return replace(options, event=max(labels, key=alphabetical))
    elif np.isnan(response).any():
        known = f"{quote_name(name)} == {quote_name(name)}"  # A blank meets no condition.
        return replace(options, where=f"({options.where}) & {known}" if options.where else known)
    return options
