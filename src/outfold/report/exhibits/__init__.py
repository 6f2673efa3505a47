"""Exhibits: a small table, how to read it, and its plot.

Each is a module with an ``ExhibitKind``, listed in ``catalogue``. One that needs the held-out rows
also plans ``Tabulator``s, which work in three steps, so that the rows need never be in one place::

    plan = plan_exhibits(sample, summary, outline)        # bin edges
    sums = plan.sum(first_piece) + plan.sum(second_piece)
    tables = plan.finish(sums)

Only those tables are saved with a run. Captions and plots are made from them and the summary.
"""
