"""The result as text."""

from collections.abc import Sequence
from dataclasses import replace

from outfold.errors import counted
from outfold.report.blocks import blocks_text, note_block
from outfold.report.choice_text import counts_by_fold, final_choices
from outfold.report.numbers import Digits, error_digits
from outfold.report.segment_tables import horizon_sentence
from outfold.report.selection import outside_sweeps
from outfold.report.summary_tables import further_tables, measures, ranking
from outfold.report.sweep_text import sweep_lines, sweep_sentence
from outfold.report.table import Shown, Table
from outfold.report.text import WIDTH, paragraph
from outfold.report.wording import heading, interval_methods, luck, lucky_winner
from outfold.study.leading import leading_models
from outfold.study.schema import ModelSummary, Note, Summary
from outfold.study.verdict import infinite_sentence

_MOST_MODELS, _MOST_SENTENCES = 25, 5
_MANY_CANDIDATES = 6


def render(summary: Summary, *, detail: bool = False) -> str:
    """Return the ranked table, any metrics and segments that were asked for, and the verdict.

    ``detail`` adds the other measures, the interval methods, each sweep's curve, what the folds
    chose, tests and coefficients.
    """
    models = leading_models(summary, _MOST_MODELS)
    digits, where = error_digits(models), Shown.TERMINAL
    blocks = [[paragraph(heading(summary))], _ranking(summary, models, spare=not detail)]
    if detail:
        where |= Shown.DETAIL
        blocks += [measures(summary, models).lines(Shown.DETAIL), _methods(summary)]
    blocks += [_titled(table, where) for table in further_tables(summary, models, where)]
    if detail:
        blocks += [sweep_lines(summary, sweep, digits) for sweep in summary["sweeps"]]
        blocks += map(counts_by_fold, outside_sweeps(summary, models))
    else:
        blocks.append([paragraph(sentence, "  ") for sentence in remarks(summary, models)])
    blocks.append(_winner(summary, digits, detail=detail))
    if closing := summary["verdict"] or infinite_sentence(summary):
        blocks.append([paragraph(closing)])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _ranking(summary: Summary, models: Sequence[ModelSummary], *, spare: bool) -> list[str]:
    """Return the one table, with as many of the ``spare`` measures as there is room for."""
    table, where = ranking(summary, models), Shown.TERMINAL | Shown.SPARE
    for column in measures(summary, models).columns[1:] if spare else ():
        wider = replace(table, columns=[*table.columns, column])
        if wider.cells(where).width <= WIDTH:
            table = wider
    cells = table.cells(where).narrowed()
    if cells.width > WIDTH:  # Only the interval can go: the verdict rests on the difference.
        cells = cells.only([at for at, title in enumerate(cells.header) if "interval" not in title])
    more = [f"... and {table.hidden:,} more, in --json or result.table."] if table.hidden else []
    return cells.lines() + more


def remarks(summary: Summary, models: Sequence[ModelSummary]) -> list[str]:
    """Return a sentence in place of each table that only ``detail`` shows and a choice rests on."""
    sweeps = filter(None, (sweep_sentence(summary, sweep) for sweep in summary["sweeps"]))
    chosen = [
        f"On all rows, {model['name']} chose: {final}."
        for model in outside_sweeps(summary, models)
        if (final := final_choices(model, estimates=False))
    ]
    horizon = filter(None, [horizon_sentence(summary)])
    return [*list(sweeps)[:_MOST_SENTENCES], *chosen[:_MOST_SENTENCES], *horizon]


def _titled(table: Table, where: Shown) -> list[str]:
    lines = [paragraph(f"{table.title}:"), *table.lines(where)]
    if table.hidden:
        lines.append(f"... and {table.hidden:,} more, in --json.")
    return [*lines, paragraph(table.note)] if table.note else lines


def _methods(summary: Summary) -> list[str]:
    if (interval := summary["interval"]) is None:
        return []
    return [paragraph(" ".join([*interval_methods(summary), interval["estimand"]]))]


def _winner(summary: Summary, digits: Digits, *, detail: bool) -> list[str]:
    winner = lucky_winner(summary, digits)
    if winner is None or (winner["candidates"] < _MANY_CANDIDATES and not detail):
        return []
    return [paragraph(luck(summary, winner, digits))]


def render_notes(summary: Summary, *, detail: bool = False) -> str:
    """Return the notes that could change a decision or, with ``detail``, all of them."""
    notes = [note for note in summary["notes"] if detail or not note.get("detail")]
    for model in summary["models"] if detail else ():
        if model["declined"] and model["refitted_folds"]:
            some = counted(model["refitted_folds"], "fold")
            folds = "each fold" if model["method"] == "refit" else some
            message = f"Refitted {folds}, since {model['declined'][0]}."
            notes.append(Note(code="declined", message=message, model=model["name"]))
    return blocks_text([note_block(notes)])
