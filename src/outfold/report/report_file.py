"""The report as a file: a page or a workbook."""

from collections.abc import Sequence
from pathlib import Path

from outfold.errors import OutfoldError
from outfold.report.atomic import replacing
from outfold.report.exhibits.exhibit import Exhibit
from outfold.report.output_file import OutputFile
from outfold.report.record import Record
from outfold.study.schema import Summary

_SUFFIXES = (".html", ".htm", ".xlsx")


class ReportFile(OutputFile):
    """A report, whose kind follows from its name."""

    def check(self) -> None:
        """Refuse a path that cannot or must not be written, or that names no kind of report."""
        check_report_suffix(self.path)
        super().check()

    def write(self, summary: Summary, exhibits: Sequence[Exhibit], record: Record) -> None:
        """Write the report. The path is checked again, since work leaves time for an edit."""
        if self.path.suffix.lower() == ".xlsx":
            from outfold.report.workbook import workbook_bytes

            content = workbook_bytes(summary, exhibits, record)
        else:
            from outfold.report.page import page_bytes

            content = page_bytes(summary, exhibits, record)
        self.check()
        with replacing(self.path) as file:
            file.write(content)


def check_report_suffix(path: Path) -> None:
    """Refuse a name that does not say which kind of report to write."""
    if path.suffix.lower() not in _SUFFIXES:
        pdf = " For a PDF, print the page from a browser." if path.suffix.lower() == ".pdf" else ""
        raise OutfoldError(
            f"Cannot write a report to {str(path)!r}. End its name with .html or .xlsx.{pdf}"
        )
