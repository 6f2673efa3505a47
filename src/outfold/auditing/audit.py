"""The whole audit of one study."""

from outfold.auditing.findings import Inquiry
from outfold.auditing.leaks.drift import dating_column
from outfold.auditing.leaks.sample import THOROUGH, Subject
from outfold.auditing.leaks.search import FEWEST_ROWS, find_signs
from outfold.auditing.meter import Meter
from outfold.auditing.notes import subject_of
from outfold.auditing.optimism import measure_optimism
from outfold.auditing.probes import check_estimators
from outfold.auditing.request import OUTPUTS, Request
from outfold.auditing.schema import AuditSummary, Check, Finding
from outfold.engine.run import Engine
from outfold.errors import list_some
from outfold.study.notes import study_notes
from outfold.study.schema import Note

CORRECTED = "Corrected"
LIMITS = (
    "columns screened, or models tried and discarded, before this file was made",
    "a predictor recorded after the outcome that looks like an honest one",
    "ids or dates that are not in the file",
    "scaling or filling done beforehand, or means computed on other folds",
)


def run_audit(request: Request, engine: Engine) -> tuple[AuditSummary, dict[str, Request]]:
    """Return the audit, and each corrected study by its purpose."""
    study = request.study
    subject, meter = subject_of(study, THOROUGH), Meter(study, engine)
    inquiry = Inquiry(meter, request, dating_column(subject))
    inquiry.weigh(find_signs(subject))
    optimism, failures = measure_optimism(meter, study)
    meter.require_a_fit()
    checks = check_estimators(study)
    findings = inquiry.findings + [_finding(own) for own in checks if own["passed"] is False]
    summary: AuditSummary = {
        "rows": len(study.data),
        "loss": str(study.setting.loss),
        "loss_title": study.setting.loss.title,
        "scheme": study.folds.scheme,
        "definite": any(finding["definite"] for finding in findings),
        "findings": findings,
        "corrected": inquiry.offer(inquiry.corrected, CORRECTED) if inquiry.corrected else None,
        "optimism": optimism,
        "checks": checks,
        "notes": [*study_notes(study), *inquiry.notes, *failures, *_notes(request, subject, meter)],
        "limits": list(LIMITS),
    }
    return summary, {CORRECTED: request} | inquiry.offered


def _finding(check: Check) -> Finding:
    return {
        "code": "estimator_leak",
        "columns": [],
        "message": f"{check['name']}: {check['message']}",
        "definite": check["code"] == "held_out_responses",
        "costs": [],
        "fixes": [],
    }


def _notes(request: Request, subject: Subject, meter: Meter) -> list[Note]:
    """Return notes on what was left out: rows, columns and files."""
    rows, messages = len(subject.data), []
    if rows < FEWEST_ROWS:
        messages.append(("too_few_rows", f"Patterns cannot be told from chance in {rows} rows."))
    elif rows > subject.size:
        message = (
            f"Columns were searched on samples of about {subject.size:,} of the {rows:,} rows."
        )
        messages.append(("sampled", message))
    if meter.sampled:
        message = f"Errors were measured on about {meter.most_rows:,} of the {rows:,} rows."
        messages.append(("sampled", f"{message} They will differ on all rows."))
    searched = {*subject.names, subject.data.roles.response}
    if skipped := [name for name in subject.table.frame.columns if name not in searched]:
        message = f"Not searched, being unreadable or too many: {list_some(skipped)}."
        messages.append(("columns_skipped", message))
    if asked := [f"--{name}" for name in OUTPUTS if name in request.keywords]:
        message = f"An audit writes no files, so {' and '.join(asked)} had no effect here."
        messages.append(("not_written", f"{message} Any corrected command keeps them."))
    return [Note(code=code, message=message) for code, message in messages]
