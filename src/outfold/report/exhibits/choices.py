"""What each fold selected, banded or tuned."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from outfold.base.errors import counted
from outfold.display.numbers import value_label
from outfold.display.tables import to_frame
from outfold.engine.choices import TERMS, each_choice
from outfold.report import strokes
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.strokes import BLUE, GREY, Mark, Panel
from outfold.report.wording import absent, choices_by_label
from outfold.summary.choices import choice_label
from outfold.summary.schema import ModelSummary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# These bound the size of a page: its panels, the bars or points in one, and the table's lines.
_MOST_PANELS, _MOST_LINES, _MOST_POINTS = 12, 20, 200
_MOST_MODELS, _MOST_FOLDS = 8, 200
_NOT_KEPT = "#a9bfda"


def _show(view: View) -> Exhibit | None:
    models = [m for m in view.candidates() if m["choices"] or m["final_choice"]][:_MOST_MODELS]
    if not models:
        return None
    names = view.fold_names if view.summary["folds"]["repeats"] == 1 else []
    panels = [panel for model in models for panel in _choice_panels(model)][:_MOST_PANELS]
    caption = (
        "Each fold made its own choices from its training rows, so the cross-validated errors "
        "include the cost of choosing. A choice that most folds make is stable. One that few make "
        "may be chance, even if the final model makes it too."
    )
    if any(choice.is_edf for model in models for choice in each_choice(model["final_choice"])):
        caption += (
            " A term's edf, or effective degrees of freedom, is how many free coefficients it is "
            "worth after smoothing or shrinking."
        )
    if agreed := [
        f"{key} = {value} in {m['name']!r}" for m in models for key, value in _agreed(m).items()
    ]:
        caption += f" Every fold chose {'; '.join(agreed)}."
    legend = [
        Mark("also chosen on all rows", BLUE, "area"),
        Mark("by folds only", _NOT_KEPT, "area"),
    ]
    table = _choice_table(models, names)
    panels.sort(key=lambda panel: -panel.height)
    counted_any = any(model["choice_counts"].keys() - _agreed(model) for model in models)
    return Exhibit("What each fold chose", caption, table, panels, legend if counted_any else ())


def _agreed(model: ModelSummary) -> dict[str, str]:
    """Return the choices that every fold made alike, which need no picture."""
    return {
        label: value
        for label, counts in model["choice_counts"].items()
        for value, count in counts.items()
        if len(counts) == 1 and count == len(model["choices"]) and label != TERMS
    }


def _choice_panels(model: ModelSummary) -> Iterator[Panel]:
    """Yield a panel for each thing on which the folds differ: its estimates, or its counts."""
    final = {choice.label: choice.value for choice in each_choice(model["final_choice"])}
    by_label, folds = choices_by_label(model), len(model["choices"])
    for label in dict.fromkeys([*model["choice_counts"], *final]):
        if label in _agreed(model):
            continue
        title, counts = f"{model['name']}: {label}", model["choice_counts"].get(label, {})
        values = [
            choice.value for choice in by_label.get(label, ()) if isinstance(choice.value, float)
        ]
        # Estimates seldom recur: they are then counted in ranges, or not at all.
        if values and (not counts or len(set(values)) > min(len(counts), folds / 2)):
            if len(values) < folds:
                meaning = absent(by_label[label][0], with_reason=False)
                title += f" ({meaning} in {folds - len(values)} of {folds})"
            yield Panel(
                title, partial(_estimates, values, final.get(label)), strokes.rows_height(3)
            )
        elif counts:
            shown = dict(list(counts.items())[:_MOST_LINES])
            more = f" ({len(shown)} of {len(counts):,})" if len(shown) < len(counts) else ""
            draw = partial(_counts, shown, final.get(label), folds)
            yield Panel(title + more, draw, strokes.rows_height(len(shown)))


def _counts(counts: dict[str, int], final: object, folds: int, axes: "Axes") -> None:
    """Draw how many folds chose each value, in full colour if the ``final`` fit did too."""
    kept = final if isinstance(final, list) else [final]
    chosen = set(map(choice_label, kept))
    names = list(counts)
    if numeric := pl.Series(names).cast(pl.Float64, strict=False).null_count() == 0:
        names.sort(key=float)
    elif pl.Series(names).str.contains(r"^\d{4}-\d\d-\d\d").all():
        names.sort()
    colours = [BLUE if name in chosen else _NOT_KEPT for name in names]
    axes.barh(range(len(names)), [counts[name] for name in names], 0.62, color=colours)
    strokes.name_rows(axes, [value_label(float(n), digits=5) for n in names] if numeric else names)
    axes.locator_params(axis="x", integer=True, nbins=5)
    axes.set(xlim=(0, folds), xlabel=f"of {counted(folds, 'fold')}")


def _estimates(values: Sequence[float], final: object, axes: "Axes") -> None:
    """Draw the folds' estimates in one row, and the ``final`` fit's in another."""
    drawn = values[:: math.ceil(len(values) / _MOST_POINTS)]
    axes.plot(drawn, [0] * len(drawn), "o", color=GREY, alpha=0.6, ms=4.6, mew=0)
    if isinstance(final, float):
        axes.plot(final, 1, "D", color=BLUE, ms=4.6)
    strokes.name_rows(axes, ["each fold", "all rows"])


def _choice_table(models: Sequence[ModelSummary], fold_names: Sequence[str]) -> pl.DataFrame:
    """Return what each model chose on all rows, and in each fold unless they are very many."""
    lines = []
    for model in models:
        by_fold = model["choices"] if len(model["choices"]) <= _MOST_FOLDS else []
        names = fold_names or [str(number + 1) for number in range(len(by_fold))]
        for fold, choices in (
            ("all rows", model["final_choice"]),
            *zip(names, by_fold, strict=False),
        ):
            lines += [
                {
                    "model": model["name"],
                    "fold": fold,
                    "choice": choice.label,
                    "value": absent(choice) if choice.value is None else _spell(choice.value),
                }
                for choice in each_choice(choices)
            ]
    return to_frame(lines)


def _spell(value: Any) -> str:
    if isinstance(value, list):
        separator = " | " if value and isinstance(value[0], list) else ", "
        return separator.join(map(_spell, value)) or "none"
    if isinstance(value, float):
        return f"{value:.6g}"
    return "none" if value is None else str(value)


CHOICES = ExhibitKind(
    "choices", "a model that selects, bands or tunes", _show, tables_follow_models=False
)
