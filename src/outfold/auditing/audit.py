"""The whole audit of one study: from signs of leaks to what each costs, and its correction."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from outfold.auditing import remedies
from outfold.auditing.leaks.detectors import FEWEST_ROWS, find_signs
from outfold.auditing.leaks.drift import dating_column
from outfold.auditing.leaks.sample import THOROUGH, LeakSign, Search
from outfold.auditing.refit_checks import check_estimators, measure_optimism
from outfold.auditing.schema import LEAKS, AuditSummary, Check, Finding, Fix
from outfold.auditing.variants import Comparison, VariantRunner
from outfold.base.errors import Note, counted, list_some
from outfold.engine.run import Engine
from outfold.study.spec import StudySpec
from outfold.study.study import Study
from outfold.summary.notes import study_notes

CORRECTED = "Corrected"
LIMITS = (
    "columns screened, or models tried and discarded, before this file was made",
    "a predictor recorded after the outcome that looks like an ordinary one",
    "ids or dates that are not in the file",
    "scaling or filling done beforehand, or means computed on other folds",
)

_OUTPUTS = ("out", "report", "predictions")
_MOST_QUESTIONS = 5  # Notes on predictors that may be leaks, or only strong causes.


def run_audit(study: Study, engine: Engine) -> tuple[AuditSummary, dict[str, StudySpec]]:
    """Return the audit, and each corrected study by its purpose."""
    search, runner = Search(study, THOROUGH), VariantRunner(study, engine)
    builder = FindingBuilder(runner, study, dating_column(search))
    builder.assess(find_signs(search))
    optimism, failures = measure_optimism(runner, study)
    runner.require_a_fit()
    checks = check_estimators(study)
    failed = [check for check in checks if check["passed"] is False]
    findings = [*builder.findings, *map(_as_finding, failed)]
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
        "notes": [*study_notes(study), *builder.notes, *failures, *_notes(study, search, runner)],
        "limits": list(LIMITS),
    }
    return summary, {CORRECTED: study.spec} | builder.offered


def _as_finding(check: Check) -> Finding:
    return {
        "code": "estimator_leak",
        "columns": [],
        "message": f"{check['name']}: {check['message']}",
        "definite": check["code"] == "held_out_responses",
        "costs": [],
        "fixes": [],
    }


def _notes(study: Study, search: Search, runner: VariantRunner) -> list[Note]:
    """Return notes on what was left out: rows, columns and files."""
    rows, messages = len(search.data), []
    if rows < FEWEST_ROWS:
        messages.append(("too_few_rows", f"{rows} rows are too few to tell a pattern from chance."))
    elif rows > search.size:
        message = f"Columns were searched on samples of about {search.size:,} of the {rows:,} rows."
        messages.append(("sampled", message))
    if runner.sampled:
        message = f"Errors were measured on about {runner.most_rows:,} of the {rows:,} rows."
        messages.append(("sampled", f"{message} They will differ on all rows."))
    searched = {*search.names, *search.data.roles.outcomes}
    if skipped := [name for name in search.table.frame.columns if name not in searched]:
        message = (
            "Some columns were not searched, because they are unreadable or there are too many: "
            f"{list_some(skipped)}."
        )
        messages.append(("columns_skipped", message))
    if asked := [f"--{name}" for name in _OUTPUTS if name in study.spec.given]:
        message = f"An audit writes no files, so {' and '.join(asked)} had no effect here."
        messages.append(("not_written", f"{message} Any corrected command keeps them."))
    return [Note(code=code, message=message) for code, message in messages]


@dataclass(eq=False)
class FindingBuilder:
    """Turns signs into findings.

    One leak can hide another's cost. So each is measured on the ``cleaned`` study, in which the
    earlier leaks that are wrong for every purpose have been corrected.
    """

    runner: VariantRunner
    cleaned: Study
    time: str | None
    """The column that dates the rows, whether or not the response drifts along it."""
    findings: list[Finding] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    corrected: Study | None = None
    offered: dict[str, StudySpec] = field(default_factory=dict)
    """Each corrected study, by its purpose."""

    def offer(self, study: Study, purpose: str) -> Fix:
        """Return the study as a fix, and keep its spec."""
        self.offered[purpose] = study.spec
        return remedies.describe_fix(study, self.runner.study.spec, purpose)

    def assess(self, signs: Sequence[LeakSign]) -> None:
        """Turn each sign into a finding, or a note that it does no harm."""
        undecided = [sign for sign in signs if sign.strength == "undecided"]
        for sign in undecided[:_MOST_QUESTIONS]:
            message = (
                f"{sign.evidence} That could be a strong predictor or a noisy copy of the "
                "response, and the data cannot tell which. Check that it is known before the "
                "response."
            )
            self.notes.append(Note(code="strong_predictor", message=message))
        decided = [sign for sign in signs if sign.strength != "undecided"]
        self._assess_columns([sign for sign in decided if LEAKS[sign.code].in_a_predictor])
        without_columns = self.cleaned
        for sign in signs:
            if sign.code == "duplicate_rows":
                self._assess_copies(sign)
            elif sign.code == "repeated_groups":
                self._assess_groups(sign, without_columns)
            elif sign.code == "time_order":
                self._assess_time(sign)

    def _assess_columns(self, signs: list[LeakSign]) -> None:
        """Measure each leaky column with all the others removed, then remove those that count."""
        start, kept = self.cleaned, []
        clean = _without(start, signs)
        for sign in signs:
            with_it = _without(start, [rest for rest in signs if rest is not sign])
            comparison = self._compare(with_it, clean, [sign.key] if sign.key else [])
            if self._record(sign, comparison):
                kept.append(sign)
        if kept and (fixed := clean if kept == signs else _without(start, kept)) is not None:
            self.cleaned = self.corrected = fixed
            names = list_some(sign.columns[0] for sign in kept)
            for finding in self.findings:
                finding["fixes"].append(self.offer(fixed, f"Without {names}"))
        if lags := [sign.periods_back for sign in kept if sign.periods_back]:
            self._offer_short_horizon(
                _without(start, [sign for sign in kept if not sign.periods_back]), min(lags)
            )

    def _offer_short_horizon(self, study: Study | None, periods: int) -> None:
        if study and (shorter := remedies.for_short_horizon(study, periods)):
            fix = self.offer(shorter, f"For forecasts of {counted(periods, 'period')} ahead")
            for finding in self.findings:
                if finding["code"] == "recent_response":
                    finding["fixes"].append(fix)

    def _assess_copies(self, sign: LeakSign) -> None:
        fixed = remedies.with_copies_together(self.cleaned, sign)
        if self._record(sign, self._compare(self.cleaned, fixed, sign.columns)) and fixed:
            self.findings[-1]["fixes"].append(self.offer(fixed, "With the copies in one fold"))
            self.cleaned = self.corrected = fixed

    def _assess_groups(self, sign: LeakSign, without_columns: Study) -> None:
        column = sign.columns[0]
        # Whole groups also keep copies together, if those are equal in the id.
        copied = [
            finding["columns"] for finding in self.findings if finding["code"] == "duplicate_rows"
        ]
        start = without_columns if copied and column in copied[0] else self.cleaned
        fixed = remedies.for_new_groups(start, column)
        if self._record(sign, self._compare(start, fixed, [column])):
            fixes: list[Fix] = [self.offer(fixed, "For new customers")] if fixed else []
            fixes.append(
                self.offer(remedies.for_renewals(start, column, self.time), "For renewals")
            )
            self.findings[-1]["fixes"] = fixes
            self.corrected = fixed or self.corrected

    def _assess_time(self, sign: LeakSign) -> None:
        fixed = remedies.for_forecast(self.cleaned, sign.columns[0])
        if self._record(sign, self._compare(self.cleaned, fixed, [])) and fixed:
            self.findings[-1]["fixes"].append(self.offer(fixed, "For a forecast"))
            if self.corrected in (None, self.cleaned):
                self.corrected = fixed

    def _compare(
        self, leaky: Study | None, honest: Study | None, together: Sequence[str]
    ) -> Comparison:
        if leaky is None or honest is None:
            return Comparison([], material=False)
        return self.runner.compare(leaky, honest, together)

    def _record(self, sign: LeakSign, comparison: Comparison) -> bool:
        """Add the sign as a finding, unless it is faint and costs nothing, and say which."""
        if sign.strength == "faint" and not comparison.material:
            where = "" if sign.code == "duplicate_rows" else f" in {sign.columns[0]!r}"
            outcome = "makes no model clearly worse" if comparison.costs else "cannot be run"
            message = (
                f"A faint sign of {sign.code.replace('_', ' ')}{where} was dismissed, since the "
                f"corrected study {outcome}."
            )
            self.notes.append(Note(code="faint_sign", message=message))
            return False
        message = f"{sign.evidence} {LEAKS[sign.code].harm}"
        if not comparison.costs:
            message += " No corrected study can be run, so its cost is unknown."
        self.findings.append(
            {
                "code": sign.code,
                "columns": list(sign.columns),
                "message": message,
                "definite": sign.strength == "definite",
                "costs": comparison.costs,
                "fixes": [],
            }
        )
        return True


def _without(study: Study, signs: Sequence[LeakSign]) -> Study | None:
    """Return the study without each sign's column; None if that cannot be run."""
    for sign in signs:
        if (fixed := remedies.without_leaky_column(study, sign)) is None:
            return None
        study = fixed
    return study
