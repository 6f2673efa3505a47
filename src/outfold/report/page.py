"""The report as one page, which has no script and needs no other file."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from outfold.report import page_tables
from outfold.report.checksums import BLANK_CHECKSUM, fill_checksum
from outfold.report.findings import basis, findings, verdict
from outfold.report.record import Record
from outfold.report.reproduce import provenance, reproduction
from outfold.report.summary_tables import leading_models
from outfold.report.terminal import heading
from outfold.report.text import clip, printable
from outfold.study.schema import Summary

if TYPE_CHECKING:
    from outfold.report.figures import Exhibit


def _visible(value: Any) -> Any:
    """Return text with its control characters, which could reorder a sentence, spelt out."""
    return printable(value) if type(value) is str else value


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
    return environment


def _result(summary: Summary) -> dict[str, Any]:
    return {
        "heading": heading(summary),
        "verdict": verdict(summary),
        "ranking": page_tables.ranking_cells(summary),
        "findings": findings(summary),
    }


def notebook_html(summary: Summary) -> str:
    """Return the verdict, the table and the notes, in the notebook's own style."""
    return _templates().get_template("notebook.html").render(_result(summary))


def page_bytes(summary: Summary, exhibits: Sequence["Exhibit"], record: Record) -> bytes:
    """Return the whole report."""
    from outfold.report.figures.canvas import draw_svg

    digits, best = page_tables.loss_digits(summary), summary["models"][0]
    sections = [
        {
            "exhibit": own,
            "panels": [
                (panel.title, Markup(draw_svg(panel, f"{own.name}{at}")))
                for at, panel in enumerate(() if own.name == "worst_rows" else own.panels)
            ],
            "table": page_tables.frame_cells(own.frame),
        }
        for own in exhibits
    ]
    page = (
        _templates()
        .get_template("report.html")
        .render(
            _result(summary),
            summary=summary,
            record=record,
            best=best if summary["best"] else None,
            best_error=digits(best["cv"]),
            best_interval=page_tables.error_interval(best, digits),
            models=leading_models(summary),
            measures=page_tables.measure_cells(summary),
            tests=page_tables.nested_test_cells(summary),
            basis=basis(summary, digits),
            sections=sections,
            reproduction=reproduction(record).split("\n"),
            provenance=provenance(record),
            checksum=BLANK_CHECKSUM,
        )
    )
    return fill_checksum(page.encode(errors="replace"))
