"""The two kinds of report, and how to know one that outfold wrote."""

import zipfile
from pathlib import Path

from outfold.errors import OutfoldError

PAGE_MARK = '<meta name="generator" content="outfold'
# A spreadsheet drops a zip file's comment on saving, so a workbook that was edited is not ours.
WORKBOOK_MARK = b"outfold report"

_SUFFIXES = (".html", ".htm", ".xlsx")


def check_report_suffix(path: Path) -> None:
    """Refuse a name that does not say which kind of report to write."""
    if path.suffix.lower() not in _SUFFIXES:
        pdf = " For a PDF, print the page from a browser." if path.suffix.lower() == ".pdf" else ""
        raise OutfoldError(
            f"Cannot write a report to {str(path)!r}. End its name with .html or .xlsx.{pdf}"
        )


def is_our_report(path: Path) -> bool:
    """Return whether the file is a report as outfold wrote it."""
    try:
        with zipfile.ZipFile(path) as workbook:
            return workbook.comment == WORKBOOK_MARK
    except zipfile.BadZipFile:
        with path.open("rb") as page:
            return PAGE_MARK.encode() in page.read(500)
