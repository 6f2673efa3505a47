"""Results for people to read: the terminal table, plots, the page and the workbook."""
