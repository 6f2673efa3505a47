"""What the leading models do with each predictor, tabulated from their fits to all rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from math import inf
from typing import TYPE_CHECKING

import polars as pl

from outfold.base.reasons import Failed
from outfold.engine.choices import PAIRS, each_choice
from outfold.final.contrasts import FOLD_RANGE
from outfold.final.effect_inputs import MOST_PROFILES_SHOWN, describe_collinear
from outfold.final.fitting import FinalModels
from outfold.final.profiles import MOST_PREDICTORS, MOST_ROWS, ONLY_FOR_PLOTS, fold_columns, joined
from outfold.report import strokes
from outfold.report.exhibits.dislocation import PRICE_CHANGES, price_changes
from outfold.report.exhibits.effect_panels import FOLD_COLOUR, panels_of
from outfold.report.exhibits.effect_profile import Profile
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.strokes import INK, PALE, Mark, Panel, label
from outfold.report.wording import MOST_FEATURED, featured_models, outside_sweeps
from outfold.summary.schema import ModelSummary, Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 32  # Bounds the size of a page, and the time taken to draw it.
_ONLY_FOR_DRAWING = ("column", "shape", "scale", "value", "above", "up_to")

EFFECTS, EFFECT_NOTES = "effects", "effect_notes"
MOST_LINES_PER_TERM = 10_000  # Bounds the table that a saved run holds.
_MOST_TRIED = 12  # Models whose effects are sought, since some have none or repeat another's.
_MOST_RANKED = 14  # As many rows as the tallest of the other panels has.


def _show(view: View) -> Exhibit | None:
    if (table := view.tables.get(EFFECTS)) is None:
        return None
    if view.asked:
        table = table.filter(pl.col("model").is_in(view.models))
    profiles = [
        Profile.of(rows, view.mark(rows["model"][0]))
        for rows in table.partition_by("model", "term")
    ]
    hosts = _with_overlays(profiles)
    marks = view.marks(table)
    drawn = _worth_drawing(hosts, marks)
    panels: list[Panel] = []
    for mark in marks:
        of_model = [profile for profile in hosts if profile in drawn and profile.mark == mark]
        prefix = f"{label(mark.text, 20)}: " if len(marks) > 1 else ""
        ranking = _ranking(view, [term for term in profiles if term.mark == mark], prefix)
        panels += _panels(of_model, ranking, prefix)

    # Where colours tell a panel's lines apart, they cannot stand for the models too.
    has_model_colours = any(len(profile.lines()) == 1 for profile in drawn)
    legend = [*(marks if has_model_colours else ()), Mark(view.weight, PALE, "area")]
    if "experience" in table.columns:
        legend.insert(-1, Mark("actual experience", INK))
    folds = fold_columns(table)
    if folds:
        legend.insert(-1, Mark("each fold's fit", FOLD_COLOUR, "line"))
    caption = " ".join(_caption(view, table, profiles, hosts, len(drawn)))
    table = table.drop(ONLY_FOR_PLOTS, strict=False)
    unlisted = {*_ONLY_FOR_DRAWING, "second_column", "second_value", *folds}
    unlisted_here = [name for name in table.columns if name in unlisted]
    shown = {*view.models, *table["model"]}
    notes = [note for name, note in view.tables[EFFECT_NOTES].iter_rows() if name in shown]
    return Exhibit("Effects", caption, table, panels, legend, unlisted=unlisted_here, notes=notes)


def _panels(profiles: Sequence[Profile], ranking: list[Panel], prefix: str) -> list[Panel]:
    """Return one model's panels: those that come in pairs, then like heights side by side."""
    pairs, singles = list[Panel](), list[Panel]()
    for profile in profiles:
        (pairs if profile.takes_a_row else singles).extend(panels_of(profile, prefix))
    return pairs + ranking + sorted(singles, key=lambda panel: -panel.height)


def _ranking(view: View, terms: Sequence[Profile], prefix: str) -> list[Panel]:
    """Return a ranking of one model's terms, if it found its pairs and so keeps them apart."""
    if len(terms) < 2 or terms[0].is_dependence:
        return []
    choices = each_choice(view.by_name[terms[0]["model"]]["final_choice"])
    return [_ranking_panel(terms, prefix)] if PAIRS in (choice.name for choice in choices) else []


def _with_overlays(profiles: Sequence[Profile]) -> list[Profile]:
    """Return the profiles to draw in full. One that would repeat a panel is laid over it."""
    hosts: list[Profile] = []
    for profile in sorted(profiles, key=lambda profile: profile.is_dependence):
        for position, host in enumerate(hosts):
            if host.can_hold(profile):
                hosts[position] = replace(host, overlays=(*host.overlays, profile))
                break
        else:
            hosts.append(profile)
    return hosts


def _worth_drawing(hosts: Sequence[Profile], marks: Sequence[Mark]) -> list[Profile]:
    """Return the leading models' largest profiles, since an overfitted rival's would be larger."""

    def priority(host: Profile) -> tuple[int, float]:
        return min(marks.index(profile.mark) for profile in (host, *host.overlays)), -host.size

    ordered = sorted(hosts, key=priority)
    panels = accumulate(1 + profile.takes_a_row for profile in ordered)
    return [
        profile for profile, count in zip(ordered, panels, strict=True) if count <= _MOST_PANELS
    ]


def _caption(
    view: View,
    table: pl.DataFrame,
    profiles: Sequence[Profile],
    hosts: Sequence[Profile],
    drawn: int,
) -> Iterator[str]:
    verbs = dict.fromkeys(profile.meaning for profile in profiles)
    yield (
        f"What each value of a predictor {', or '.join(verbs)}, in the final model. Each is "
        "compared with the most common value (the hollow point), with the other predictors held "
        "at theirs."
    )
    kinds = set(table["interval"].drop_nulls())
    if confident := kinds - {FOLD_RANGE}:
        yield f"Bands and bars are {min(confident)}s."
    if FOLD_RANGE in kinds:
        yield (
            f'Where an axis says "{FOLD_RANGE}", no confidence interval is available, usually '
            "because the model selects or tunes. That range understates the uncertainty."
        )
    if "experience" in table.columns:
        yield (
            "Black dots are the actual experience: the effect that would match the outcomes of "
            "those rows. An arrowhead is a dot beyond the axis."
        )
    if any(profile.is_dependence for profile in profiles):
        yield (
            "A model with no separate terms, such as a booster, shows partial dependence: its "
            f"mean prediction for up to {MOST_ROWS} rows as one predictor is varied, for up to "
            f"{MOST_PREDICTORS} predictors."
        )
    if any(host.overlays for host in hosts):
        yield "Other models' effects of the same predictor are overlaid in their own colours."
    if drawn < len(hosts):
        yield f"Only the {drawn} largest of the {len(hosts)} effects are drawn."
    if (
        table.group_by("model").agg(pl.col("term").n_unique())["term"] >= MOST_PROFILES_SHOWN
    ).any():
        yield (
            f"At most {MOST_PROFILES_SHOWN} effects of a model are listed; refit().effects has "
            "them all."
        )
    if any(profile.rows.height >= MOST_LINES_PER_TERM for profile in profiles):
        yield f"At most the {MOST_LINES_PER_TERM:,} most common values of a term are listed."


EFFECTS_EXHIBIT = ExhibitKind(EFFECTS, "a model with predictors, in a run of this release", _show)


class TablesWithEffects(Mapping[str, pl.DataFrame]):
    """The ``others`` of a study's tables, and those of its final fits. Each is made when wanted.

    No ``models`` stands for the leading ones.
    """

    def __init__(
        self,
        others: Callable[[], Mapping[str, pl.DataFrame]],
        finals: FinalModels,
        summary: Summary,
        models: Sequence[str],
    ) -> None:
        self._make_others, self._finals = others, finals
        self._summary, self._models = summary, models

    @cached_property
    def _others(self) -> Mapping[str, pl.DataFrame]:
        return self._make_others()

    @cached_property
    def _effects(self) -> Mapping[str, pl.DataFrame]:
        return effect_tables(self._finals, self._summary, self._models)

    @cached_property
    def _prices(self) -> Mapping[str, pl.DataFrame]:
        changes = price_changes(self._finals, self._summary, self._models)
        return {} if changes is None else {PRICE_CHANGES: changes}

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name == PRICE_CHANGES:
            return self._prices[name]
        return (self._effects if name in (EFFECTS, EFFECT_NOTES) else self._others)[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._others, *self._effects, *self._prices])

    def __len__(self) -> int:
        return len(self._others) + len(self._effects) + len(self._prices)


def effect_tables(
    finals: FinalModels, summary: Summary, asked: Sequence[str]
) -> dict[str, pl.DataFrame]:
    """Return the effects of a few models, and a note on any that is left out or misleads."""
    by_name = {model["name"]: model for model in summary["models"]}
    frames, notes = dict[str, pl.DataFrame](), list[tuple[str, str]]()
    for name in asked or _leading(finals, summary):
        if len(frames) == MOST_FEATURED:
            break
        twin = next(
            (earlier for earlier in frames if _are_alike(by_name[earlier], by_name[name])), None
        )
        if twin is not None and not asked:
            notes.append(
                (name, f"The model {name!r} is not shown, since it predicts the same as {twin!r}.")
            )
            continue
        effects = finals.effects(name)
        if isinstance(effects, Failed):
            notes.append((name, effects.reason))
        elif effects.height:
            frames[name] = _heaviest_lines(effects)
            if collinear := finals.collinear_columns(name):
                notes.append((name, describe_collinear(name, collinear)))
    if not frames:
        return {}
    named = [
        frame.insert_column(0, pl.repeat(name, frame.height, eager=True).alias("model"))
        for name, frame in frames.items()
    ]
    schema = {"model": pl.String, "note": pl.String}
    finite = pl.selectors.float().replace([inf, -inf], None)
    return {
        EFFECTS: joined(named).with_columns(finite),
        EFFECT_NOTES: pl.DataFrame(notes, schema, orient="row"),
    }


def _leading(finals: FinalModels, summary: Summary) -> list[str]:
    """Return the featured models, and then the linear ones. Room is left for one of those."""
    featured = featured_models(summary)
    usable = (
        model for model in outside_sweeps(summary, summary["models"]) if model["status"] == "ok"
    )
    kept = [model["name"] for model in usable if finals.is_data(model["name"])]
    if kept and not any(map(finals.is_data, featured)):
        featured = featured[: MOST_FEATURED - 1]
    names = dict.fromkeys([*featured, *kept])
    return [name for name in names if finals.failure(name) is None][:_MOST_TRIED]


def _are_alike(first: ModelSummary, second: ModelSummary) -> bool:
    """Return whether two models have the same errors, up to rounding."""
    pairs = [(first["cv"], second["cv"]), (first["train"], second["train"])]
    return all(a is not None and b is not None and abs(a - b) <= 1e-10 * abs(a) for a, b in pairs)


def _heaviest_lines(effects: pl.DataFrame) -> pl.DataFrame:
    rank = pl.col("weight").rank("ordinal", descending=True).over("term")
    return effects.filter((rank <= MOST_LINES_PER_TERM) | pl.col("reference"))


def _ranking_panel(profiles: Sequence[Profile], prefix: str) -> Panel:
    """Return a bar for each of one model's largest terms, under a title with that prefix."""
    ranked = sorted(profiles, key=lambda profile: -profile.size)[:_MOST_RANKED]
    extent = f" ({len(ranked)} of {len(profiles)})" if len(ranked) < len(profiles) else ""
    title = f"{prefix}How much each term moves predictions{extent}"
    return Panel(title, partial(_bars, ranked), strokes.rows_height(len(ranked)))


def _bars(ranked: Sequence[Profile], axes: "Axes") -> None:
    first = ranked[0]
    axes.barh(range(len(ranked)), [term.size for term in ranked], 0.7, color=first.mark.colour)
    strokes.name_rows(axes, [term["term"] for term in ranked])
    axes.set_xlabel(f"standard deviation of its {'log ' * first.is_ratio}{first.quantity}")
