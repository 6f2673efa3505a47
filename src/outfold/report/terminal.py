"""The result as text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from outfold.errors import counted
from outfold.report.notes import share_notes
from outfold.report.numbers import Digits, error_digits
from outfold.report.selection import outside_sweeps
from outfold.report.summary_tables import further_tables, measures, ranking
from outfold.report.sweep_text import sweep_lines
from outfold.report.table import Shown, Table
from outfold.report.text import WIDTH, first_few, paragraph
from outfold.report.wording import heading, interval_methods, lucky_winner
from outfold.study.schema import ModelSummary, Note, Summary

_MOST_MODELS, _MOST_MODELS_MEASURED = 25, 10
_MOST_CHOICES = 12
_MANY_CANDIDATES = 6


def render(summary: Summary, *, detail: bool = False) -> str:
    """Return the ranked table, each sweep's curve, what the folds chose, and the verdict.

    ``detail`` adds the interval methods, AIC and BIC, tests and coefficients.
    """
    models = summary["models"][:_MOST_MODELS]
    digits, where = error_digits(models), Shown.TERMINAL
    blocks = [[paragraph(heading(summary))], *_ranking(summary, models, detail=detail)]
    if detail:
        where |= Shown.DETAIL
        blocks += [measures(models).cells(Shown.DETAIL).lines_within_width(), _methods(summary)]
    blocks += [_titled(table, where) for table in further_tables(summary, models, where)]
    blocks += [sweep_lines(summary, sweep, digits) for sweep in summary["sweeps"]]
    blocks += [_choices(model) for model in outside_sweeps(summary, models)]
    blocks.append(_winner(summary, digits, detail=detail))
    if summary["verdict"]:
        blocks.append([paragraph(summary["verdict"])])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _ranking(summary: Summary, models: Sequence[ModelSummary], *, detail: bool) -> list[list[str]]:
    """Return the errors and the measures as one table if that fits, and otherwise as two."""
    errors, others = ranking(summary, models), measures(models)
    more = [f"... and {errors.hidden:,} more, in --json or result.table."] if errors.hidden else []
    joined = replace(errors, columns=[*errors.columns, *others.columns[1:]])
    lines = joined.cells(Shown.TERMINAL).lines()
    if len(lines[1]) <= WIDTH:
        return [lines + more]
    if detail:
        second = others.cells(Shown.TERMINAL)
    else:
        leading = replace(others, rows=models[:_MOST_MODELS_MEASURED])
        second = leading.cells(Shown.TERMINAL | Shown.SPARE)
    return [errors.cells(Shown.TERMINAL).lines_within_width() + more, second.lines_within_width()]


def _titled(table: Table, where: Shown) -> list[str]:
    lines = [paragraph(f"{table.title}:"), *table.cells(where).lines()]
    if table.hidden:
        lines.append(f"... and {table.hidden:,} more, in --json.")
    return lines


def _methods(summary: Summary) -> list[str]:
    if (interval := summary["interval"]) is None:
        return []
    return [paragraph(" ".join([*interval_methods(summary), interval["estimand"]]))]


def _winner(summary: Summary, digits: Digits, *, detail: bool) -> list[str]:
    winner = lucky_winner(summary, digits)
    if winner is None or (winner["candidates"] < _MANY_CANDIDATES and not detail):
        return []
    text = (
        f"The lowest of {winner['candidates']:,} errors is partly luck. Corrected for having been "
        f"picked, it is {digits(winner['cv_corrected'])}, not {digits(winner['cv'])}."
    )
    return [paragraph(text)]


def _choices(model: ModelSummary) -> list[str]:
    lines = []
    for key, counts in model["choice_counts"].items():
        chosen = [f"{value} ({count})" for value, count in counts.items()]
        lines.append(paragraph(f"  {key}: {first_few(chosen, _MOST_CHOICES)}", "    "))
    if final := "; ".join(_final_choices(model["final_choice"])):
        lines.append(paragraph(f"  on all rows: {final}", "    "))
    if not lines:
        return []
    title = f"What {model['name']} chose"
    if model["choice_counts"]:
        title += f" (in how many of {counted(len(model['choices']), 'fold')})"
    return [paragraph(f"{title}:"), *lines]


def _final_choices(choices: Mapping[str, object]) -> Iterator[str]:
    for key, value in choices.items():
        if isinstance(value, dict):
            parts = {name: part for name, part in value.items() if name != "levels"}
            yield from (f"{key} {text}" for text in _final_choices(parts))
        elif isinstance(value, list):
            texts = [f"{item:.6g}" if isinstance(item, float) else str(item) for item in value]
            yield f"{key} {first_few(texts, _MOST_CHOICES) or 'none'}"
        elif isinstance(value, float):
            yield f"{key} {value:.4g}"
        else:
            yield f"{key} {'none' if value is None else value}"


def render_notes(summary: Summary, *, detail: bool = False) -> str:
    """Return the notes, and with ``detail`` also those that only say why a value is null."""
    notes = [note for note in summary["notes"] if detail or not note.get("detail")]
    for model in summary["models"]:
        if model["declined"] and model["refitted_folds"]:
            some = counted(model["refitted_folds"], "fold")
            folds = "each fold" if model["method"] == "refit" else some
            message = f"Refitted {folds}, since {model['declined'][0]}."
            notes.append(Note(code="declined", message=message, model=model["name"]))
    return list_notes(notes)


def list_notes(notes: Iterable[Note]) -> str:
    """Return notes as a list, with those that several models share said once."""
    lines = []
    for note in share_notes(notes):
        about = f"{note.name_models(3, 40)}: " if note.models else ""
        lines.append(paragraph(f"- {about}{note.message}", "  "))
    return "\n".join(["Notes:", *lines]) if lines else ""
