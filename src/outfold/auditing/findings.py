"""From signs to findings: what each leak costs, and the study that corrects it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from outfold.auditing import remedies
from outfold.auditing.kinds import LEAKS
from outfold.auditing.leaks.sign import Sign
from outfold.auditing.request import Request
from outfold.auditing.schema import Finding, Fix
from outfold.auditing.variants import Comparison, VariantRunner
from outfold.errors import counted, list_some
from outfold.study.schema import Note

_MOST_QUESTIONS = 5


@dataclass(eq=False)
class FindingBuilder:
    """Turns signs into findings.

    One leak can hide another's cost. So each is measured on the ``cleaned`` study, in which the
    earlier leaks that are wrong for every purpose have been corrected.
    """

    runner: VariantRunner
    cleaned: Request
    time: str | None
    """The column that dates the rows, whether or not the response drifts along it."""
    findings: list[Finding] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    corrected: Request | None = None
    offered: dict[str, Request] = field(default_factory=dict)
    """Each corrected study, by its purpose."""

    def offer(self, request: Request, purpose: str) -> Fix:
        """Return the study as a fix, and keep its arguments."""
        self.offered[purpose] = request
        return request.fix(purpose)

    def assess(self, signs: Sequence[Sign]) -> None:
        """Turn each sign into a finding, or a note that it does no harm."""
        undecided = [sign for sign in signs if sign.strength == "undecided"]
        for sign in undecided[:_MOST_QUESTIONS]:
            message = (
                f"{sign.evidence} The data cannot tell a strong cause from a noisy copy: check "
                "that it is known before the response."
            )
            self.notes.append(Note(code="strong_predictor", message=message))
        decided = [sign for sign in signs if sign.strength != "undecided"]
        self._columns([sign for sign in decided if LEAKS[sign.code].in_a_predictor])
        without_columns = self.cleaned
        for sign in signs:
            if sign.code == "duplicate_rows":
                self._copies(sign)
            elif sign.code == "repeated_groups":
                self._groups(sign, without_columns)
            elif sign.code == "time_order":
                self._time(sign)

    def _columns(self, signs: list[Sign]) -> None:
        start, kept = self.cleaned, []
        clean = _without(start, signs)
        for sign in signs:
            alone = _without(start, [other for other in signs if other is not sign])
            comparison = self._compare(alone, clean, [sign.key] if sign.key else [])
            if self._record(sign, comparison):
                kept.append(sign)
        if kept and (fixed := clean if kept == signs else _without(start, kept)) is not None:
            self.cleaned = self.corrected = fixed
            names = list_some(sign.columns[0] for sign in kept)
            for finding in self.findings:
                finding["fixes"].append(self.offer(fixed, f"Without {names}"))
        if backs := [sign.periods_back for sign in kept if sign.periods_back]:
            self._offer_short_horizon(
                _without(start, [s for s in kept if not s.periods_back]), min(backs)
            )

    def _offer_short_horizon(self, request: Request | None, periods: int) -> None:
        if request and (shorter := remedies.for_short_horizon(request, periods)):
            fix = self.offer(shorter, f"For forecasts of {counted(periods, 'period')} ahead")
            for finding in self.findings:
                if finding["code"] == "recent_response":
                    finding["fixes"].append(fix)

    def _copies(self, sign: Sign) -> None:
        fixed = remedies.with_copies_together(self.cleaned, sign)
        if self._record(sign, self._compare(self.cleaned, fixed, sign.columns)) and fixed:
            self.findings[-1]["fixes"].append(self.offer(fixed, "With the copies in one fold"))
            self.cleaned = self.corrected = fixed

    def _groups(self, sign: Sign, without_columns: Request) -> None:
        column = sign.columns[0]
        # Whole groups also keep copies together, if those are equal in the id.
        copied = [f["columns"] for f in self.findings if f["code"] == "duplicate_rows"]
        start = without_columns if copied and column in copied[0] else self.cleaned
        fixed = remedies.for_new_groups(start, column)
        if self._record(sign, self._compare(start, fixed, [column])):
            fixes: list[Fix] = [self.offer(fixed, "For new customers")] if fixed else []
            fixes.append(
                self.offer(remedies.for_renewals(start, column, self.time), "For renewals")
            )
            self.findings[-1]["fixes"] = fixes
            self.corrected = fixed or self.corrected

    def _time(self, sign: Sign) -> None:
        fixed = remedies.for_forecast(self.cleaned, sign.columns[0])
        if self._record(sign, self._compare(self.cleaned, fixed, [])) and fixed:
            self.findings[-1]["fixes"].append(self.offer(fixed, "For a forecast"))
            if self.corrected in (None, self.cleaned):
                self.corrected = fixed

    def _compare(
        self, leaky: Request | None, honest: Request | None, together: Sequence[str]
    ) -> Comparison:
        if leaky is None or honest is None:
            return Comparison([], material=False)
        return self.runner.compare(leaky.study, honest.study, together)

    def _record(self, sign: Sign, comparison: Comparison) -> bool:
        """Add the sign as a finding, unless it is faint and costs nothing, and say which."""
        if sign.strength == "faint" and not comparison.material:
            where = "" if sign.code == "duplicate_rows" else f" in {sign.columns[0]!r}"
            outcome = "makes no model worse beyond noise" if comparison.costs else "cannot be run"
            message = (
                f"A faint sign of {sign.code.replace('_', ' ')}{where} was set aside: the "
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


def _without(request: Request, signs: Sequence[Sign]) -> Request | None:
    for sign in signs:
        if (fixed := remedies.without_leaky_column(request, sign)) is None:
            return None
        request = fixed
    return request
