"""Which of a result's models to list, where there are very many."""

from outfold.study.schema import ModelSummary, Summary

_MOST_LEADING = 20


def leading_models(summary: Summary, most: int = _MOST_LEADING) -> list[ModelSummary]:
    """Return the models to list, best first: all of them, or the best of very many.

    The baseline, each sweep's choices and the models outside sweeps are kept first.
    """
    swept = {name for sweep in summary["sweeps"] for name in sweep["models"]}
    chosen = {name for sweep in summary["sweeps"] for name in (sweep["best"], sweep["one_se"])}
    first = (summary["best"], summary.get("baseline"), summary["one_se"], best_elsewhere(summary))
    names = sorted(
        (model["name"] for model in summary["models"]),
        key=lambda name: (name not in first, name in swept and name not in chosen),
    )
    kept = set(names[:most])
    return [model for model in summary["models"] if model["name"] in kept]


def best_elsewhere(summary: Summary) -> str | None:
    """Return the model that is best but for the rows that make some loss infinite, if any do."""
    return summary["impossible_rows"]["best_elsewhere"] if "impossible_rows" in summary else None
