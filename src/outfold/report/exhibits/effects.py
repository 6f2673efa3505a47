"""What the leading models do with each predictor, on its own scale."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import polars as pl

from outfold.effects.contrasts import FOLD_RANGE
from outfold.effects.dependence import MOST_PREDICTORS, MOST_ROWS
from outfold.effects.evidence import MOST_PROFILES_SHOWN
from outfold.report.drawing.panel import INK, PALE, Mark, Panel, label
from outfold.report.exhibits.effect_panels import FOLD_COLOUR, panels_of
from outfold.report.exhibits.effect_profile import Profile
from outfold.report.exhibits.effect_tables import EFFECT_NOTES, EFFECTS, MOST_LINES_PER_TERM
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View

_MOST_PANELS = 32
_ONLY_FOR_DRAWING = ("column", "shape", "scale", "value", "above", "up_to")


def _show(view: View) -> Exhibit | None:
    if (table := view.tables.get(EFFECTS)) is None:
        return None
    if view.asked:
        table = table.filter(pl.col("model").is_in(view.models))
    profiles = [
        Profile.of(rows, view.mark(rows["model"][0]))
        for rows in table.partition_by("model", "term")
    ]
    hosts = _with_guests(profiles)
    marks = view.marks(table)
    drawn = _worth_drawing(hosts, marks)
    panels: list[Panel] = []
    for profile in sorted(drawn, key=lambda one: (not one.takes_a_row, hosts.index(one))):
        name = f"{label(profile.mark.text, 20)}: " if len(marks) > 1 else ""
        panels += panels_of(profile, name)
    rows = 2 * sum(profile.takes_a_row for profile in drawn)
    panels[rows:] = sorted(panels[rows:], key=lambda panel: -panel.height)  # Like beside like.

    legend = [*marks, Mark(view.weight, PALE, "area")]
    if "experience" in table.columns:
        legend.insert(-1, Mark("actual experience", INK))
    folds = [name for name in table.columns if name.startswith("fold_")]
    if folds:
        legend.insert(-1, Mark("each fold's fit", FOLD_COLOUR, "line"))
    caption = " ".join(_caption(view, table, profiles, hosts, len(drawn)))
    unlisted = {*_ONLY_FOR_DRAWING, "second_column", "second_value", *folds}
    unlisted_here = [name for name in table.columns if name in unlisted]
    return Exhibit("Effects", caption, table, panels, legend, unlisted=unlisted_here)


def _with_guests(profiles: Sequence[Profile]) -> list[Profile]:
    """Return the profiles to draw in full. One that would repeat a panel is laid over it."""
    hosts: list[Profile] = []
    for profile in sorted(profiles, key=lambda one: one.is_dependence):
        at = next((at for at, host in enumerate(hosts) if host.can_hold(profile)), None)
        if at is None:
            hosts.append(profile)
        else:
            hosts[at] = replace(hosts[at], guests=(*hosts[at].guests, profile))
    return hosts


def _worth_drawing(hosts: Sequence[Profile], marks: Sequence[Mark]) -> list[Profile]:
    """Return the leading models' largest profiles, since an overfitted rival's would be larger."""

    def priority(host: Profile) -> tuple[int, float]:
        return min(marks.index(one.mark) for one in (host, *host.guests)), -host.size

    ordered = sorted(hosts, key=priority)
    panels = accumulate(1 + profile.takes_a_row for profile in ordered)
    return [one for one, count in zip(ordered, panels, strict=True) if count <= _MOST_PANELS]


def _caption(
    view: View,
    table: pl.DataFrame,
    profiles: Sequence[Profile],
    hosts: Sequence[Profile],
    drawn: int,
) -> Iterator[str]:
    verbs = dict.fromkeys(profile.meaning for profile in profiles)
    yield (
        f"What each value {', or '.join(verbs)}, in the fit to all rows. It is measured from the "
        "heaviest value, the hollow point, with other columns at theirs."
    )
    kinds = set(table["interval"].drop_nulls())
    if confident := kinds - {FOLD_RANGE}:
        yield f"Bands and bars are {min(confident)}s."
    if FOLD_RANGE in kinds:
        yield (
            "Where a term was learned from the response, or its model selects, tunes or is very "
            f"wide, no interval holds: its axis says that it has the {FOLD_RANGE}, which is "
            "narrower."
        )
    if "experience" in table.columns:
        yield (
            "The actual experience is the effect at which those rows would be predicted exactly; "
            "an arrowhead means that it lies off the scale."
        )
    if any(profile.is_dependence for profile in profiles):
        yield (
            "A model that is no sum of terms has its partial dependence on up to "
            f"{MOST_PREDICTORS} predictors, averaged over {MOST_ROWS} rows or fewer."
        )
    if any(host.guests for host in hosts):
        yield "Another model's view of the same column is drawn in its own colour."
    if drawn < len(hosts):
        yield f"The leading models' {drawn} largest are drawn, of {len(hosts)} in the table."
    if (
        table.group_by("model").agg(pl.col("term").n_unique())["term"] >= MOST_PROFILES_SHOWN
    ).any():
        yield f"A model shows at most its {MOST_PROFILES_SHOWN} largest: refit().effects has all."
    if any(profile.rows.height >= MOST_LINES_PER_TERM for profile in profiles):
        yield f"A term shows at most its {MOST_LINES_PER_TERM:,} heaviest lines."
    for name, note in view.tables[EFFECT_NOTES].iter_rows():
        if name in view.models:
            yield note


EFFECTS_EXHIBIT = ExhibitKind(EFFECTS, "a model with predictors, in a run of this release", _show)
