"""The result as text."""

from collections.abc import Iterable

from outfold.errors import counted
from outfold.report.detail_text import details
from outfold.report.ranking_text import MOST_LINES, error_digits, ranking
from outfold.report.text import Digits, clip, paragraph, table
from outfold.study.schema import ModelSummary, Note, Summary, SweepSummary

_MANY = 6
_BAR = 24


def heading(summary: Summary) -> str:
    """Return one sentence that says what was run, and in what units."""
    roles, folds = summary["roles"], summary["folds"]
    what = f"{summary['loss_title']} of {roles['response']}"
    what += f" per unit of {roles['exposure']}" if "exposure" in roles else ""
    what += f", weighted by {roles['weight']}" if "weight" in roles else ""
    split = counted(folds["count"], "fold") + (
        f" x {folds['repeats']} repeats" if folds["repeats"] > 1 else ""
    )
    if not folds["scheme"].startswith("kfold"):
        split += f" by {folds['scheme']}"
    split += f" on {roles['time']}" if "time" in roles else ""
    split += f", grouped by {roles['group']}" if "group" in roles else ""
    split += "" if folds["seed"] is None else f", seed {folds['seed']}"
    return f"{counted(summary['rows'], 'row')}, {split}. Error: {what}; lower is better."


def render(summary: Summary, *, detail: bool = False) -> str:
    """Return the ranked table, each sweep's curve, what the folds chose, and the verdict.

    ``detail`` adds the interval methods, AIC and BIC, tests and coefficients.
    """
    models = summary["models"]
    digits = error_digits(models[:MOST_LINES])
    blocks = [[paragraph(heading(summary))], *ranking(summary, digits, detail=detail)]
    blocks += details(summary, digits) if detail else []
    blocks += [_curve(sweep, {m["name"]: m for m in models}, digits) for sweep in summary["sweeps"]]
    swept = {
        name for sweep in summary["sweeps"] for name in sweep["models"] if name != sweep["best"]
    }
    blocks += [_choices(model) for model in models[:MOST_LINES] if model["name"] not in swept]
    blocks += [_winner(summary, digits, detail=detail)]
    blocks += [[paragraph(summary["verdict"])]] if summary["verdict"] else []
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _winner(summary: Summary, digits: Digits, *, detail: bool) -> list[str]:
    winner = summary["winner"]
    if winner is None or digits(winner["cv"]) == digits(winner["cv_corrected"]):
        return []
    if winner["candidates"] < _MANY and not detail:
        return []
    text = (
        f"The lowest of {winner['candidates']:,} errors is partly luck. Corrected for having been "
        f"picked, it is {digits(winner['cv_corrected'])}, not {digits(winner['cv'])}."
    )
    return [paragraph(text)]


def _curve(sweep: SweepSummary, models: dict[str, ModelSummary], digits: Digits) -> list[str]:
    if sweep["best"] is None:
        return []
    step = len(sweep["models"]) // MOST_LINES + 1
    marked = (sweep["best"], sweep["one_se"], sweep["models"][-1])
    points = [
        (value, models[name])
        for at, (value, name) in enumerate(zip(sweep["values"], sweep["models"], strict=True))
        if at % step == 0 or name in marked
    ]
    known = [v for _, model in points for v in (model["cv"], model["train"]) if v is not None]
    low = min(known)
    # One wild candidate must not flatten the rest of the curve.
    span = min(max(known) - low, 8 * (sorted(known)[len(known) * 3 // 4] - low)) or 1.0
    rows = []
    for value, model in points:
        cv, train, picture = model["cv"], model["train"], [" "] * (_BAR + 1)
        for error, mark in ((train, "."), (cv, "*")):
            if error is not None:
                place = round((error - low) / span * (_BAR - 1))
                picture[min(place, _BAR)] = mark if place < _BAR else ">"
        labels = [
            own
            for key, own in (("best", "minimum"), ("one_se", "one SE"))
            if sweep.get(key) == model["name"]
        ]
        gap = None if cv is None or train is None else cv - train
        rows.append(
            [
                clip(value, 20),
                digits(train),
                digits(cv),
                digits(gap),
                "".join(picture),
                ", ".join(labels),
            ]
        )
    header = [
        sweep["parameter"] or "model",
        "training",
        "CV error",
        "gap",
        ". training  * CV",
        "choice",
    ]
    return [paragraph(f"{sweep['name']}, from the simplest:"), *table(header, rows, left=(0, 4, 5))]


def _choices(model: ModelSummary) -> list[str]:
    lines = []
    for key, counts in model["choice_counts"].items():
        often = [f"{value} ({count})" for value, count in list(counts.items())[:12]]
        more = f" and {len(counts) - 12:,} more" if len(counts) > 12 else ""
        lines.append(paragraph(f"  {key}: {', '.join(often)}{more}", "    "))
    if final := "; ".join(_final(model["final_choice"])):
        lines.append(paragraph(f"  on all rows: {final}", "    "))
    counts_shown = (
        f" (in how many of {counted(len(model['choices']), 'fold')})"
        if model["choice_counts"]
        else ""
    )
    return [paragraph(f"What {model['name']} chose{counts_shown}:"), *lines] if lines else []


def _final(choice: dict[str, object]) -> Iterable[str]:
    for key, value in choice.items():
        if isinstance(value, dict):
            yield from (
                f"{key} {own}" for own in _final({k: v for k, v in value.items() if k != "levels"})
            )
        elif isinstance(value, list):
            shown = ", ".join(
                f"{own:.6g}" if isinstance(own, float) else str(own) for own in value[:12]
            )
            more = f" and {len(value) - 12:,} more" if len(value) > 12 else ""
            yield f"{key} {shown or 'none'}{more}"
        elif isinstance(value, float):
            yield f"{key} {value:.4g}"
        else:
            yield f"{key} {'none' if value is None else value}"


def render_notes(summary: Summary, *, detail: bool = False) -> str:
    """Return the notes, and with ``detail`` also those that only say why a value is null."""
    notes = [note for note in summary["notes"] if detail or not note.get("detail")]
    for model in summary["models"]:
        if model["declined"] and model["refitted_folds"]:
            folds = (
                "Refitted each fold"
                if model["method"] == "refit"
                else f"Refitted {counted(model['refitted_folds'], 'fold')}"
            )
            notes.append(
                Note(
                    code="declined",
                    message=f"{folds}, since {model['declined'][0]}.",
                    model=model["name"],
                )
            )
    return list_notes(notes)


def list_notes(notes: Iterable[Note]) -> str:
    """Return notes as a list, with those that several models share said once."""
    models_by_message: dict[str, list[str]] = {}
    for note in notes:
        models_by_message.setdefault(note["message"], []).extend(
            [note["model"]] if "model" in note else []
        )
    lines = []
    for message, names in models_by_message.items():
        who = ", ".join(clip(name, 40) for name in names[:3]) + (
            f" and {len(names) - 3} more" if len(names) > 3 else ""
        )
        lines.append(paragraph(f"- {who}{': ' if who else ''}{message}", "  "))
    return "\n".join(["Notes:", *lines]) if lines else ""
