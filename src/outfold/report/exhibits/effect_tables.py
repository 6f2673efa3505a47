"""The tables that come from final fits, not from held-out rows: effects, and changes of price."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from math import inf

import polars as pl

from outfold.effects.profiles import joined
from outfold.report.exhibits.price_changes import PRICE_CHANGES, price_changes
from outfold.report.selection import MOST_FEATURED, featured_models, outside_sweeps
from outfold.study.final_models import FinalModels
from outfold.study.schema import ModelSummary, Summary

EFFECTS, EFFECT_NOTES = "effects", "effect_notes"
MOST_LINES_PER_TERM = 10_000
_MOST_TRIED = 12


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
    """Return the effects of a few models, and a note on each that is left out."""
    by_name = {model["name"]: model for model in summary["models"]}
    frames, notes = dict[str, pl.DataFrame](), list[tuple[str, str]]()
    for name in asked or _leading(finals, summary):
        if len(frames) == MOST_FEATURED:
            break
        twin = next((one for one in frames if _are_alike(by_name[one], by_name[name])), None)
        if twin is not None and not asked:
            notes.append((name, f"The model {name!r} predicts what {twin!r} does."))
            continue
        found = finals.effects(name)
        if isinstance(found, str):
            notes.append((name, found))
        elif found.height:
            frames[name] = _heaviest_lines(found)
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
    usable = (one for one in outside_sweeps(summary, summary["models"]) if one["status"] == "ok")
    kept = [one["name"] for one in usable if finals.is_data(one["name"])]
    if kept and not any(map(finals.is_data, featured)):
        featured = featured[: MOST_FEATURED - 1]
    names = dict.fromkeys([*featured, *kept])
    return [name for name in names if finals.failure(name) is None][:_MOST_TRIED]


def _are_alike(first: ModelSummary, second: ModelSummary) -> bool:
    pairs = [(first["cv"], second["cv"]), (first["train"], second["train"])]
    return all(a is not None and b is not None and abs(a - b) <= 1e-10 * abs(a) for a, b in pairs)


def _heaviest_lines(effects: pl.DataFrame) -> pl.DataFrame:
    rank = pl.col("weight").rank("ordinal", descending=True).over("term")
    return effects.filter((rank <= MOST_LINES_PER_TERM) | pl.col("reference"))
