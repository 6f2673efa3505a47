"""Which of a result's models to show, where there is no room for all."""

from collections.abc import Iterable

from outfold.study.schema import ModelSummary, Summary

MOST_FEATURED = 4
_MOST_LEADING = 20


def leading_models(summary: Summary) -> list[ModelSummary]:
    """Return the models to list, best first: all of them, or the best of very many.

    The baseline, each sweep's choices and the models outside sweeps are kept first.
    """
    swept = {name for sweep in summary["sweeps"] for name in sweep["models"]}
    chosen = {name for sweep in summary["sweeps"] for name in (sweep["best"], sweep["one_se"])}
    first = (summary["best"], summary.get("baseline"), summary["one_se"])
    names = sorted(
        (model["name"] for model in summary["models"]),
        key=lambda name: (name not in first, name in swept and name not in chosen),
    )
    kept = set(names[:_MOST_LEADING])
    return [model for model in summary["models"] if model["name"] in kept]


def featured_models(summary: Summary) -> list[str]:
    """Return the few models that exhibits show.

    They are the best, the baseline, the one-SE choice, and the next best of other sweeps or models.
    """
    models = summary["models"]
    usable = [model["name"] for model in models if model["status"] == "ok"]
    usable = usable or [model["name"] for model in models if model["status"] == "infinite"]
    wanted = (summary["best"], summary.get("baseline"), summary["one_se"])
    featured = list(dict.fromkeys(name for name in wanted if name in usable and name))
    parents = set(map(_parent, featured))
    for name in usable:
        if _parent(name) not in parents:
            parents.add(_parent(name))
            featured.append(name)
    return (featured if len(featured) > 1 else usable[:2])[:MOST_FEATURED]


def _parent(name: str) -> str:
    return name.rpartition("[")[0] or name


def outside_sweeps(summary: Summary, models: Iterable[ModelSummary]) -> list[ModelSummary]:
    """Return the models without each sweep's candidates, except its best."""
    beaten = {
        name for sweep in summary["sweeps"] for name in sweep["models"] if name != sweep["best"]
    }
    return [model for model in models if model["name"] not in beaten]
