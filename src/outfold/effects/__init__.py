"""What a fitted model does with each column: its effects, and its rating table.

``additive`` reads a fit as a sum of terms. ``survey`` tallies the training rows on a grid for each
term, and ``evidence`` adds how sure the fit is. ``profiles`` and ``rating`` work from the fit and
that evidence alone, so a saved run needs no rows. Other models get ``dependence``.
"""
