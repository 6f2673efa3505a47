"""An audit as a document, for the terminal and for a notebook."""

from collections.abc import Sequence
from functools import partial

from outfold.auditing.schema import (
    LEAKS,
    AuditSummary,
    Cost,
    Finding,
    Fix,
    Optimism,
    uses_audit_result,
)
from outfold.base.errors import counted
from outfold.display.blocks import Block, blocks_text
from outfold.display.tables import ReportTable, TableColumn
from outfold.display.text import clip, paragraph, wrap_command
from outfold.report.digits import Digits
from outfold.summary.wording import Direction

_MOST_MODELS = 8  # In one table of costs. The JSON has all.


def render_audit(summary: AuditSummary) -> str:
    """Return the audit for a terminal, without its notes."""
    return blocks_text(audit_blocks(summary))


def audit_blocks(summary: AuditSummary) -> list[Block]:
    """Return the findings with their costs and commands, then the optimism and the checks."""
    findings, words = summary["findings"], Direction.of(summary)
    definite = sum(finding["definite"] for finding in findings)
    kinds = ((definite, "definite leak"), (len(findings) - definite, "possible leak"))
    verdict = " and ".join(counted(count, kind) for count, kind in kinds if count) or "no leak"
    direction = "; higher is better" if words.higher_is_better else ""
    blocks = [
        Block(
            f"Found {verdict} in {counted(summary['rows'], 'row')}. "
            f"Folds: {summary['scheme']}. {words.label}: {summary['loss_title']}{direction}."
        )
    ]
    for number, finding in enumerate(findings, 1):
        shared = number < len(findings) and findings[number]["fixes"] == finding["fixes"]
        blocks += _finding(number, finding, summary)
        if not shared:
            blocks += map(_fix, finding["fixes"])
    if summary["optimism"]:
        blocks += _optimism(summary)
    if checks := [check for check in summary["checks"] if check["passed"] is not False]:
        items = [f"{check['name']}: {check['message']}" for check in checks]
        blocks.append(Block("Checks of your own estimators:", items=items))
    return [*blocks, Block("An audit cannot see:", items=summary["limits"])]


def render_audit_notes(summary: AuditSummary) -> str:
    """Return the notes, a paragraph each."""
    return "\n".join(
        paragraph(f"Note: {note['model'] + ': ' if 'model' in note else ''}{note['message']}", "  ")
        for note in summary["notes"]
    )


def _finding(number: int, finding: Finding, summary: AuditSummary) -> list[Block]:
    kind = LEAKS[finding["code"]]
    title = kind.title
    if len(finding["columns"]) == 1:
        title += f": {clip(finding['columns'][0], 40)}"
    heading = f"{number}. {title} ({'definite' if finding['definite'] else 'possible'})"
    blocks = [Block(heading, finding["message"])]
    if costs := finding["costs"]:
        rows = costs[0]["rows"]
        note = "" if rows == summary["rows"] else f"On the {counted(rows, 'row')} scored."
        blocks.append(_errors(costs, kind.headings, Direction.of(summary), note))
    return blocks


def _errors(
    costs: Sequence[Cost | Optimism], headings: tuple[str, str], words: Direction, note: str = ""
) -> Block:
    """Return a table of the models that look best with the leak."""
    ranked = sorted(
        costs, key=lambda cost: (cost["leaky_cv"] is None, words.sign * (cost["leaky_cv"] or 0))
    )
    shown = ranked[:_MOST_MODELS]
    largest = max((cost["honest_cv"] or cost["leaky_cv"] or 0 for cost in shown), key=abs)
    digits = Digits([largest])
    columns = [
        TableColumn("model", lambda cost: cost["name"], is_text=True, widest=50),
        TableColumn(headings[0], lambda cost: digits(cost["leaky_cv"])),
        TableColumn(headings[1], lambda cost: digits(cost["honest_cv"])),
        TableColumn(
            "overstated by" if words.higher_is_better else "understated by",
            partial(_overstatement, words, digits),
        ),
    ]
    notes = [f"And {len(costs) - len(shown):,} more, in --json."] if ranked[_MOST_MODELS:] else []
    if any(cost["leaky_cv"] is None or cost["honest_cv"] is None for cost in shown):
        notes.append("No figure: the model failed, had an infinite loss, or is the leak itself.")
    return Block(
        table=ReportTable(shown, columns, note=" ".join([*notes, note]).strip()), indent="  "
    )


def _overstatement(words: Direction, digits: Digits, cost: Cost | Optimism) -> str:
    """Return how much better a model looks with the leak, as a cell of the table."""
    leaky, honest = cost["leaky_cv"], cost["honest_cv"]
    if leaky is None or not honest:
        return "-"
    share = words.sign * (honest - leaky) / abs(honest)
    if share < 0.0005:
        return "nothing"
    return digits(leaky - honest) if words.higher_is_better else f"{share:.1%}"


def _optimism(summary: AuditSummary) -> list[Block]:
    text = (
        "Optimism. These models select, band or tune inside each fold, which is honest. The leaky "
        "figure shows what you would get by doing that once, on all rows, before "
        "cross-validating. Never report it."
    )
    if summary["findings"]:
        text += " Neither figure corrects the findings above."
    table = _errors(summary["optimism"], ("leaky", "honest"), Direction.of(summary))
    return [Block(text=text), table]


def _fix(fix: Fix) -> Block:
    purpose = fix["purpose"]
    if fix["command"] is not None:
        return Block(f"{purpose}:", code=wrap_command(fix["command"], "  ").split("\n"))
    if uses_audit_result(fix):
        purpose += ", in Python, with the result of outfold.audit"
    return Block(f"{purpose}:", code=[f"  {fix['python']}"])
