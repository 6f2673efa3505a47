"""Studies of data that no process holds whole. Every step is a pass that adds up small sums.

A first pass gathers a *stand-in*: a sample of rows, plus one for each level, fold and period. The
study is planned on it by the usual code, which settles the columns and folds for all partitions.
"""
