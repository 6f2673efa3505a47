"""The whole audit of one study."""

from outfold.auditing.findings import FindingBuilder
from outfold.auditing.leaks.detectors import FEWEST_ROWS, find_signs
from outfold.auditing.leaks.drift import dating_column
from outfold.auditing.leaks.sample import THOROUGH, Search
from outfold.auditing.optimism import measure_optimism
from outfold.auditing.probes import check_estimators
from outfold.auditing.request import OUTPUTS, Request
from outfold.auditing.schema import AuditSummary, Check, Finding
from outfold.auditing.variants import VariantRunner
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
    search, runner = Search(study, THOROUGH), VariantRunner(study, engine)
    builder = FindingBuilder(runner, request, dating_column(search))
    builder.assess(find_signs(search))
    optimism, failures = measure_optimism(runner, study)
    runner.require_a_fit()
    checks = check_estimators(study)
    findings = builder.findings + [_finding(check) for check in checks if check["passed"] is False]
    summary: AuditSummary = {
        "rows": len(study.data),
        "loss": str(study.setting.loss),
        "loss_title": study.setting.loss.title,
        "higher_is_better": study.setting.loss.higher_is_better,
        "scheme": study.folds.scheme,
        "definite": any(finding["definite"] for finding in findings),
        "findings": findings,
        "corrected": builder.offer(builder.corrected, CORRECTED) if builder.corrected else None,
        "optimism": optimism,
        "checks": checks,
        "notes": [*study_notes(study), *builder.notes, *failures, *_notes(request, search, runner)],
        "limits": list(LIMITS),
    }
    return summary, {CORRECTED: request} | builder.offered


def _finding(check: Check) -> Finding:
    return {
        "code": "estimator_leak",
        "columns": [],
        "message": f"{check['name']}: {check['message']}",
        "definite": check["code"] == "held_out_responses",
        "costs": [],
        "fixes": [],
    }


def _notes(request: Request, search: Search, runner: VariantRunner) -> list[Note]:
    """Return notes on what was left out: rows, columns and files."""
    rows, messages = len(search.data), []
    if rows < FEWEST_ROWS:
        messages.append(("too_few_rows", f"Patterns cannot be told from chance in {rows} rows."))
    elif rows > search.size:
        message = f"Columns were searched on samples of about {search.size:,} of the {rows:,} rows."
        messages.append(("sampled", message))
    if runner.sampled:
        message = f"Errors were measured on about {runner.most_rows:,} of the {rows:,} rows."
        messages.append(("sampled", f"{message} They will differ on all rows."))
    searched = {*search.names, search.data.roles.response}
    if skipped := [name for name in search.table.frame.columns if name not in searched]:
        message = f"Not searched, being unreadable or too many: {list_some(skipped)}."
        messages.append(("columns_skipped", message))
    if asked := [f"--{name}" for name in OUTPUTS if name in request.keywords]:
        message = f"An audit writes no files, so {' and '.join(asked)} had no effect here."
        messages.append(("not_written", f"{message} Any corrected command keeps them."))
    return [Note(code=code, message=message) for code, message in messages]
