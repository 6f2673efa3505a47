"""Plots: their parts, ways of drawing that exhibits share, and figures for Python and the page."""
