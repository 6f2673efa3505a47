"""The result as text."""

from collections.abc import Callable, Iterable

from outfold.errors import counted
from outfold.report.text import Digits, clip, paragraph, table
from outfold.study.schema import ModelSummary, Note, Summary, SweepSummary

_MOST_LINES = 25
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


def render(summary: Summary) -> str:
    """Return the ranked table, each sweep's curve, and what the folds chose."""
    models = summary["models"]
    digits = Digits(model["cv"] for model in models[:_MOST_LINES])
    blocks = [[paragraph(heading(summary))], _ranking(models, digits)]
    blocks += [_curve(sweep, {m["name"]: m for m in models}, digits) for sweep in summary["sweeps"]]
    swept = {
        name for sweep in summary["sweeps"] for name in sweep["models"] if name != sweep["best"]
    }
    blocks += [_choices(model) for model in models[:_MOST_LINES] if model["name"] not in swept]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _ranking(models: list[ModelSummary], digits: Digits) -> list[str]:
    def fixed(value: float | None) -> str:
        return "-" if value is None else f"{value:z.3f}"

    columns: dict[str, Callable[[ModelSummary], str]] = {
        "model": lambda m: clip(m["name"], 34),
        "CV error": lambda m: digits(m["cv"]) if m["status"] == "ok" else m["status"],
        "fold mean": lambda m: digits(m["cv_fold_mean"]),
        "training": lambda m: digits(m["train"]),
        "A/E": lambda m: fixed(m["actual_over_expected"]),
        "AUC": lambda m: fixed(m["auc"]),
        "Gini": lambda m: fixed(None if m["auc"] is not None else m["gini"]),
        "method": lambda m: m["method"],
    }
    shown = models[:_MOST_LINES]
    cells = {title: [cell(model) for model in shown] for title, cell in columns.items()}
    cells = {title: own for title, own in cells.items() if set(own) != {"-"}}
    lines = table(list(cells), zip(*cells.values(), strict=True), left=(0, len(cells) - 1))
    hidden = len(models) - len(shown)
    return lines + ([f"... and {hidden:,} more, in --json or result.table."] if hidden else [])


def _curve(sweep: SweepSummary, models: dict[str, ModelSummary], digits: Digits) -> list[str]:
    if sweep["best"] is None:
        return []
    step, marked = (
        len(sweep["models"]) // _MOST_LINES + 1,
        (sweep["best"], sweep["one_se"], sweep["models"][-1]),
    )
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


def render_notes(summary: Summary) -> str:
    """Return the notes, with those that several models share said once."""
    notes = list(summary["notes"])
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
