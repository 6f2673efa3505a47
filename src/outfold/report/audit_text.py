"""An audit as plain text."""

from collections.abc import Sequence

from outfold.auditing.kinds import LEAKS
from outfold.auditing.schema import AuditSummary, Cost, Finding, Fix, Optimism
from outfold.errors import counted
from outfold.report.command_text import wrap_command
from outfold.report.numbers import Digits
from outfold.report.text import aligned, clip, paragraph, printable

_MOST_MODELS = 8


def render_audit(summary: AuditSummary) -> str:
    """Return the findings with their costs and commands, then the optimism and the checks."""
    findings = summary["findings"]
    definite = sum(finding["definite"] for finding in findings)
    kinds = ((definite, "definite leak"), (len(findings) - definite, "possible leak"))
    verdict = " and ".join(counted(count, kind) for count, kind in kinds if count) or "no leak"
    blocks = [
        paragraph(
            f"Found {verdict} in {counted(summary['rows'], 'row')}. "
            f"Folds: {summary['scheme']}. Error: {summary['loss_title']}."
        )
    ]
    for number, finding in enumerate(findings, 1):
        shared = number < len(findings) and findings[number]["fixes"] == finding["fixes"]
        blocks += _finding(number, finding, summary["rows"])
        if not shared:
            blocks += map(_fix, finding["fixes"])
    if summary["optimism"]:
        blocks += _optimism(summary["optimism"], has_findings=bool(findings))
    if checks := [check for check in summary["checks"] if check["passed"] is not False]:
        lines = (paragraph(f"- {check['name']}: {check['message']}", "  ") for check in checks)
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
    kind = LEAKS[finding["code"]]
    title = kind.title
    if len(finding["columns"]) == 1:
        title += f": {clip(finding['columns'][0], 40)}"
    heading = f"{number}. {title} ({'definite' if finding['definite'] else 'possible'})"
    blocks = [f"{printable(heading)}\n{paragraph(finding['message'])}"]
    if costs := finding["costs"]:
        lines = _errors(costs, *kind.headings)
        if costs[0]["rows"] != rows:
            lines.append(f"  On the {counted(costs[0]['rows'], 'row')} scored.")
        blocks.append("\n".join(lines))
    return blocks


def _errors(costs: Sequence[Cost | Optimism], leaky: str, honest: str) -> list[str]:
    """Return a table of the models that look best with the leak."""
    shown = sorted(costs, key=lambda cost: (cost["leaky_cv"] is None, cost["leaky_cv"]))[
        :_MOST_MODELS
    ]
    largest = max((cost["honest_cv"] or cost["leaky_cv"] or 0 for cost in shown), key=abs)
    digits = Digits([largest])
    cells = [
        [
            clip(cost["name"], 50),
            digits(cost["leaky_cv"]),
            digits(cost["honest_cv"]),
            _shortfall(cost),
        ]
        for cost in shown
    ]
    lines = aligned(["model", leaky, honest, "understated by"], cells)
    if len(costs) > len(shown):
        lines.append(f"and {len(costs) - len(shown):,} more, in --json")
    if any(cost["leaky_cv"] is None or cost["honest_cv"] is None for cost in shown):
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
    if has_findings:
        text += " Neither figure corrects the findings above."
    return [paragraph(text), "\n".join(_errors(lines, "leaky", "honest"))]


def _fix(fix: Fix) -> str:
    purpose = printable(fix["purpose"])
    if fix["command"] is not None:
        return f"{purpose}:\n{wrap_command(fix['command'], '  ')}"
    if "audit.arguments(" in fix["python"]:
        purpose += ", in Python, with the result of outfold.audit"
    return f"{purpose}:\n  {printable(fix['python'])}"
