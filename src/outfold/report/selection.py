"""Which of a result's models to show, where there is no room for all."""

from collections.abc import Iterable, Iterator
from math import isclose
from typing import Any

from outfold.study.leading import best_elsewhere
from outfold.study.schema import ModelSummary, Summary

MOST_FEATURED = 4
_SAME = 1e-7


def featured_models(summary: Summary) -> list[str]:
    """Return the few models that exhibits show, of which no two are the same model.

    They are the best, the baseline, the one-SE choice, and the next best of other sweeps or models.
    An infinite loss does not keep a model out.
    """
    usable = {model["name"]: model for model in summary["models"] if model["status"] != "failed"}
    wanted = (summary["best"], summary.get("baseline"), best_elsewhere(summary), summary["one_se"])
    featured: list[str] = []

    def add(name: str) -> None:
        if not any(_are_same(usable[name], usable[other]) for other in featured):
            featured.append(name)

    for name in wanted:
        if name in usable and name:
            add(name)
    for name in usable:
        if len(featured) < MOST_FEATURED and _parent(name) not in map(_parent, featured):
            add(name)
    for name in usable:
        if len(featured) < 2:
            add(name)
    return featured


def _are_same(first: ModelSummary, second: ModelSummary) -> bool:
    """Return whether two models have the same results, as two spellings of one model do.

    The totals tell apart those that only rank the rows alike.
    """
    return all(
        one == other or (None not in (one, other) and isclose(one, other, rel_tol=_SAME))
        for one, other in zip(_results(first), _results(second), strict=True)
    )


def _results(model: ModelSummary) -> Iterator[Any]:
    yield from (model["cv"], model["train"], model["actual_over_expected"])
    yield from model["fold_losses"]


def _parent(name: str) -> str:
    return name.rpartition("[")[0] or name


def outside_sweeps(summary: Summary, models: Iterable[ModelSummary]) -> list[ModelSummary]:
    """Return the models without each sweep's candidates, except its best."""
    beaten = {
        name for sweep in summary["sweeps"] for name in sweep["models"] if name != sweep["best"]
    }
    return [model for model in models if model["name"] not in beaten]
