"""Moved."""

from outfold.display.numbers import significant, span
from outfold.display.tables import ReportTable, TableColumn

__all__ = ["ReportTable", "TableColumn", "significant", "span"]
