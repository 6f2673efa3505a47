"""The result as text, with the complexity curve of each sweep."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from outfold.base.errors import Note, counted
from outfold.display.blocks import blocks_text
from outfold.display.numbers import rounded_labels
from outfold.display.tables import ReportTable, Shown
from outfold.display.text import WIDTH, aligned, clip, paragraph
from outfold.options.study import option_words
from outfold.report.breakdowns import horizon_sentence
from outfold.report.digits import Digits, error_digits
from outfold.report.exhibits.complexity import sweep_points
from outfold.report.summary_tables import further_tables, interval_title, measures, ranking
from outfold.report.wording import (
    choice_sentence,
    counts_by_fold,
    final_choices,
    heading,
    interval_methods,
    luck,
    lucky_winner,
    note_block,
    outside_sweeps,
)
from outfold.summary.schema import ModelSummary, Summary, SweepSummary
from outfold.summary.verdict import infinite_sentence
from outfold.summary.wording import Direction, leading_models

# These bound what is printed: the ranking's models, remarks of one kind, and a sweep's lines.
_MOST_MODELS, _MOST_SENTENCES, _MOST_LINES = 25, 5, 25
_MANY_CANDIDATES = 6  # With fewer, the best one's luck is mentioned only under --detail.
_PLOT_WIDTH = 24  # Characters, which leaves room on the line for a sweep's figures.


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
    blocks.append(_standard_models(summary))
    blocks.append(_winner(summary, digits, detail=detail))
    if closing := summary["verdict"] or infinite_sentence(summary):
        blocks.append([paragraph(closing)])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _ranking(summary: Summary, models: Sequence[ModelSummary], *, spare: bool) -> list[str]:
    """Return the one table, with as many of the ``spare`` measures as there is room for."""
    table, where = ranking(summary, models), Shown.TERMINAL | Shown.SPARE
    spare_columns = measures(summary, models).columns[1:] if spare else ()
    for column in spare_columns:
        wider = replace(table, columns=[*table.columns, column])
        if wider.cells(where).width <= WIDTH:
            table = wider
    cells = table.cells(where).narrowed()
    if cells.width > WIDTH:  # Only the interval can go: the verdict rests on the difference.
        interval = interval_title(summary)
        cells = cells.only([index for index, title in enumerate(cells.header) if title != interval])
    more = [f"... and {table.hidden:,} more, in --json or result.table."] if table.hidden else []
    return cells.lines() + more


def remarks(summary: Summary, models: Sequence[ModelSummary]) -> list[str]:
    """Return a sentence in place of each table that only ``detail`` shows and a choice rests on."""
    sweeps = filter(None, (sweep_sentence(summary, sweep) for sweep in summary["sweeps"]))
    chosen = [
        choice_sentence(model, final)
        for model in outside_sweeps(summary, models)
        if (final := final_choices(model, estimates=False))
    ]
    horizon = filter(None, [horizon_sentence(summary)])
    return [*list(sweeps)[:_MOST_SENTENCES], *chosen[:_MOST_SENTENCES], *horizon]


def _standard_models(summary: Summary) -> list[str]:
    """Return the models that were filled in, as arguments that can be pasted into the command."""
    if (standard := summary.get("standard_models")) is None:
        return []
    lines = [shlex.join(["-m", f"{name}: {text}"]) for name, text in standard["models"].items()]
    if standard["options"]:
        lines.append(shlex.join(option_words(standard["options"])))
    title = "To go on from these models, add them to the command and edit them:"
    return [title, *(f"  {line} \\" for line in lines[:-1]), f"  {lines[-1]}"]


def _titled(table: ReportTable, where: Shown) -> list[str]:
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
    if detail:
        notes += _refitting_notes(summary)
    return blocks_text([note_block(notes)])


def _refitting_notes(summary: Summary) -> Iterator[Note]:
    """Yield why each model whose fast route declined some folds was refitted."""
    for model in summary["models"]:
        if model["declined"] and model["refitted_folds"]:
            is_all = model["method"] == "refit"
            folds = "each fold" if is_all else counted(model["refitted_folds"], "fold")
            message = f"Refitted {folds}, since {model['declined'][0]}."
            yield Note(code="declined", message=message, model=model["name"])


def sweep_sentence(summary: Summary, sweep: SweepSummary) -> str | None:
    """Return a sweep's best candidate and its one-SE choice, if it has one."""
    best, simplest, words = sweep["best"], sweep["one_se"], Direction.of(summary)
    if simplest is None:
        return None
    opening = f"In its sweep, {best} has the {words.best} {words.noun}"
    if simplest == best:
        return f"{opening}, and nothing simpler is within one SE."
    return f"{opening}, and {simplest} is the simplest within one SE."


def sweep_lines(summary: Summary, sweep: SweepSummary, digits: Digits) -> list[str]:
    """Return each candidate's errors beside a small plot; of very many, only some."""
    if sweep["best"] is None:
        return []
    all_points = sweep_points(summary, {**sweep, "values": rounded_labels(sweep["values"])})
    step = len(all_points) // _MOST_LINES + 1
    points = [
        point
        for index, point in enumerate(all_points)
        if index % step == 0 or point["minimum"] or point["one_se"] or point is all_points[-1]
    ]
    errors = sorted(p[key] for p in points for key in ("cv", "train") if p[key] is not None)
    lowest, upper_quartile = errors[0], errors[len(errors) * 3 // 4]
    # One wild candidate must not flatten the rest of the curve.
    scale = min(errors[-1] - lowest, 8 * (upper_quartile - lowest)) or 1.0
    words = Direction.of(summary)
    choices = {"minimum": words.optimum, "one_se": "one SE"}
    rows = [
        [
            clip(point["value"], 20),
            *(digits(point[key]) for key in ("train", "cv", "gap")),
            _plot(point, lowest, scale),
            ", ".join(text for key, text in choices.items() if point[key]),
        ]
        for point in points
    ]
    swept = sweep["parameter"] or "model"
    header = [swept, "training", f"CV {words.noun}", "gap", ". training  * CV", "choice"]
    order = "from the simplest" if sweep.get("by_complexity", True) else "as listed"
    return [paragraph(f"{sweep['name']}, {order}:"), *aligned(header, rows, (0, 4, 5))]


def _plot(point: dict[str, Any], lowest: float, scale: float) -> str:
    """Return one line of the plot: a dot at the training error and a star at the held-out one."""
    line = [" "] * (_PLOT_WIDTH + 1)
    for error, mark in ((point["train"], "."), (point["cv"], "*")):
        if error is not None:
            position = round((error - lowest) / scale * (_PLOT_WIDTH - 1))
            line[min(position, _PLOT_WIDTH)] = mark if position < _PLOT_WIDTH else ">"
    return "".join(line)
