"""The report as one page, which has no script and needs no other file."""

from collections.abc import Sequence
from typing import Any

from outfold.display.tables import Shown
from outfold.report.checksums import BLANK_CHECKSUM, fill_checksum
from outfold.report.digits import error_digits
from outfold.report.exhibits.exhibit import Exhibit
from outfold.report.html import figures, render
from outfold.report.reproduce import provenance, reproduction, settling_command
from outfold.report.summary_tables import error_interval, further_tables, measures, ranking
from outfold.report.terminal import remarks
from outfold.report.wording import basis, has_training, heading, share_notes, verdict
from outfold.study.record import StudyRecord
from outfold.summary.schema import Summary
from outfold.summary.wording import Direction, describe_period, has_flattered, leading_models


def notebook_html(summary: Summary) -> str:
    """Return the verdict, the table and the notes, in the notebook's own style."""
    models = leading_models(summary)
    tables = further_tables(summary, models, Shown.TERMINAL)
    return render(
        "notebook.html", **_outcome(summary), tables=tables, remarks=remarks(summary, models)
    )


def page_bytes(summary: Summary, exhibits: Sequence[Exhibit], record: StudyRecord) -> bytes:
    """Return the whole report."""
    models, best = leading_models(summary), summary["models"][0]
    digits = error_digits(models)
    page = render(
        "report.html",
        **_outcome(summary),
        summary=summary,
        words=Direction.of(summary),
        period=describe_period(summary),
        record=record,
        best=best if summary["best"] else None,
        digits=digits,
        has_flattered=has_flattered(summary),
        has_training=has_training(summary),
        best_error=digits(best["cv"]),
        best_interval=error_interval(digits, best),
        tables=[measures(summary, models), *further_tables(summary, models, Shown.PAGE)],
        later_tables=further_tables(summary, models, Shown.PAGE_END),
        basis=basis(summary, digits),
        sections=[_section(exhibit) for exhibit in exhibits if exhibit.on_page],
        reproduction=reproduction(record).split("\n"),
        settling=(settling_command(summary, record) or "").splitlines(),
        provenance=provenance(record),
        checksum=BLANK_CHECKSUM,
    )
    return fill_checksum(page.encode(errors="replace"))


def _outcome(summary: Summary) -> dict[str, Any]:
    notes = share_notes(summary["notes"])
    return {
        "heading": heading(summary),
        "verdict": verdict(summary),
        "ranking": ranking(summary, leading_models(summary)),
        "notes": sorted(notes, key=lambda note: (not note.is_leak, not note.is_caution)),
    }


def _section(exhibit: Exhibit) -> dict[str, Any]:
    return {"exhibit": exhibit, "panels": figures(exhibit.page_panels, exhibit.name)}
