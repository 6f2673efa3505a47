"""The fit to all rows: its predictions for new rows, its effects and its rating table."""
