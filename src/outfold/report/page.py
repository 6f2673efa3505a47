"""The report as one page, which has no script and needs no other file."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from outfold.report.checksums import BLANK_CHECKSUM, fill_checksum
from outfold.report.exhibits.exhibit import Exhibit
from outfold.report.notes import share_notes
from outfold.report.numbers import error_digits
from outfold.report.record import Record
from outfold.report.reproduce import provenance, reproduction, settling_command
from outfold.report.selection import leading_models
from outfold.report.summary_tables import error_interval, further_tables, measures, ranking
from outfold.report.table import Shown
from outfold.report.text import clip, printable
from outfold.report.wording import basis, heading, verdict
from outfold.study.schema import Summary


def notebook_html(summary: Summary) -> str:
    """Return the verdict, the table and the notes, in the notebook's own style."""
    return _templates().get_template("notebook.html").render(_outcome(summary))


def page_bytes(summary: Summary, exhibits: Sequence[Exhibit], record: Record) -> bytes:
    """Return the whole report."""
    models, best = leading_models(summary), summary["models"][0]
    digits = error_digits(models)
    page = (
        _templates()
        .get_template("report.html")
        .render(
            _outcome(summary),
            summary=summary,
            record=record,
            best=best if summary["best"] else None,
            best_error=digits(best["cv"]),
            best_interval=error_interval(digits, best),
            tables=[measures(models), *further_tables(summary, models, Shown.PAGE)],
            basis=basis(summary, digits),
            sections=[{"exhibit": exhibit, "panels": _panels(exhibit)} for exhibit in exhibits],
            reproduction=reproduction(record).split("\n"),
            settling=(settling_command(summary, record) or "").splitlines(),
            provenance=provenance(record),
            checksum=BLANK_CHECKSUM,
        )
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


def _panels(exhibit: Exhibit) -> list[tuple[str, Markup]]:
    from outfold.report.drawing.canvas import draw_svg

    if not exhibit.drawn_on_page:
        return []
    return [
        (panel.title, Markup(draw_svg(panel, f"{exhibit.name}{number}")))
        for number, panel in enumerate(exhibit.panels)
    ]


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("outfold.report"),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["clip"] = clip
    environment.filters["cells"] = lambda table: table.cells(Shown.PAGE)
    return environment


def _visible(value: Any) -> Any:
    """Return text with its control characters, which could reorder a sentence, spelt out."""
    return printable(value) if type(value) is str else value
