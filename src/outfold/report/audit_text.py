"""An audit as plain text."""

import re
import shlex
from collections.abc import Sequence

from outfold.auditing.schema import AuditSummary, Cost, Finding, Fix, Optimism
from outfold.errors import counted
from outfold.report.text import WIDTH, Digits, clip, paragraph, printable, table

_MOST_MODELS = 8
# Each finding's title, and the headings of its leaky and its honest error.
_WORDS = {
    "response_proxy": ("Outcome as a predictor", "with it", "without it"),
    "response_encoded": ("Predictor made from the response", "with it", "corrected"),
    "duplicate_rows": ("Duplicate rows", "present folds", "copies together"),
    "repeated_groups": ("Repeated groups", "present folds", "whole groups"),
    "time_order": ("Time order", "present folds", "rolling"),
    "estimator_leak": ("Leaky estimator", "", ""),
}


def render_audit(summary: AuditSummary) -> str:
    """Return the findings with their costs and commands, then the optimism and the checks."""
    findings = summary["findings"]
    definite = sum(finding["definite"] for finding in findings)
    kinds = ((definite, "definite leak"), (len(findings) - definite, "possible leak"))
    verdict = " and ".join(counted(*own) for own in kinds if own[0]) or "no leak"
    blocks = [
        paragraph(
            f"Found {verdict} in {counted(summary['rows'], 'row')}. "
            f"Folds: {summary['scheme']}. Error: {summary['loss_title']}."
        )
    ]
    for number, finding in enumerate(findings, 1):
        shared = number < len(findings) and findings[number]["fixes"] == finding["fixes"]
        blocks += _finding(number, finding, summary["rows"])
        blocks += [] if shared else map(_fix, finding["fixes"])
    if summary["optimism"]:
        blocks += _optimism(summary["optimism"], has_findings=bool(findings))
    if checks := [own for own in summary["checks"] if own["passed"] is not False]:
        lines = (paragraph(f"- {own['name']}: {own['message']}", "  ") for own in checks)
        blocks.append("\n".join(["Checks of your own estimators:", *lines]))
    limits = (paragraph(f"- {limit}", "  ") for limit in summary["limits"])
    return "\n\n".join([*blocks, "\n".join(["An audit cannot see:", *limits])])


def render_audit_notes(summary: AuditSummary) -> str:
    """Return the notes, a paragraph each."""
    return "\n".join(
        paragraph(f"Note: {note['model'] + ': ' if 'model' in note else ''}{note['message']}", "  ")
        for note in summary["notes"]
    )


def _finding(number: int, finding: Finding, rows: int) -> list[str]:
    title, leaky, honest = _WORDS[finding["code"]]
    if len(finding["columns"]) == 1:
        title += f": {clip(finding['columns'][0], 40)}"
    heading = f"{number}. {title} ({'definite' if finding['definite'] else 'possible'})"
    blocks = [f"{printable(heading)}\n{paragraph(finding['message'])}"]
    if costs := finding["costs"]:
        lines = _errors(costs, leaky, honest)
        if costs[0]["rows"] != rows:
            lines.append(f"  On the {counted(costs[0]['rows'], 'row')} scored.")
        blocks.append("\n".join(lines))
    return blocks


def _errors(costs: Sequence[Cost | Optimism], leaky: str, honest: str) -> list[str]:
    """Return a table of the models that look best with the leak."""
    shown = sorted(costs, key=lambda own: (own["leaky_cv"] is None, own["leaky_cv"]))[:_MOST_MODELS]
    largest = max((own["honest_cv"] or own["leaky_cv"] or 0 for own in shown), key=abs)
    digits = Digits([largest])
    cells = [
        [clip(own["name"], 50), digits(own["leaky_cv"]), digits(own["honest_cv"]), _shortfall(own)]
        for own in shown
    ]
    lines = table(["model", leaky, honest, "understated by"], cells)
    lines += [f"and {len(costs) - len(shown):,} more, in --json"] if len(costs) > len(shown) else []
    if any(own["leaky_cv"] is None or own["honest_cv"] is None for own in shown):
        lines.append("A dash: the model failed, had an infinite loss, or is the leak itself.")
    return [f"  {line}" for line in lines]


def _shortfall(cost: Cost | Optimism) -> str:
    leaky, honest = cost["leaky_cv"], cost["honest_cv"]
    if leaky is None or not honest:
        return "-"
    share = (honest - leaky) / abs(honest)
    return f"{share:.1%}" if share >= 0.0005 else "nothing"


def _optimism(lines: Sequence[Optimism], *, has_findings: bool) -> list[str]:
    text = (
        "Optimism. These models select, band or tune inside each fold, which is honest. The leaky "
        "figure does that once, on all rows, as is common. Never report it."
    )
    text += " Neither figure corrects the findings above." if has_findings else ""
    return [paragraph(text), "\n".join(_errors(lines, "leaky", "honest"))]


def _fix(fix: Fix) -> str:
    spelt = printable(fix["python"]) if fix["command"] is None else _wrapped(fix["command"])
    where = ""
    if fix["command"] is None and "audit.arguments(" in spelt:
        where = ", in Python, with the result of outfold.audit"
    return f"{printable(fix['purpose'])}{where}:\n  {spelt}"


def _wrapped(command: str) -> str:
    """Return the command on lines that the shell joins again, with a line for each model."""
    words = shlex.split(command)
    lines = [" ".join(map(_quoted, words[:3]))]
    starts = [at for at, word in enumerate(words) if at > 2 and re.fullmatch(r"-m|--[a-z-]+", word)]
    for start, stop in zip(starts, [*starts[1:], len(words)], strict=True):
        option = " ".join(map(_quoted, words[start:stop]))
        if len(lines[-1]) + len(option) > WIDTH - 7 or (
            words[start] == "-m" and len(command) > WIDTH - 2
        ):
            lines.append(option)
        else:
            lines[-1] += f" {option}"
    return " \\\n    ".join(lines)


def _quoted(word: str) -> str:
    """Return a word for the shell, with control characters as escapes that it reads back."""
    if printable(word) == word:
        return shlex.quote(word)
    return "$'" + printable(word.replace("\\", "\\\\").replace("'", "\\'")) + "'"
