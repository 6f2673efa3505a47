"""The tables that need only the summary."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from outfold.study.schema import ModelSummary, Summary

ALL_ROWS = "all rows"
_MOST_LISTED_MODELS, _MOST_LISTED_FOLDS = 20, 200


def _frame(lines: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
    """Return the lines as a frame, in which a column of nothing but nulls is numeric."""
    return pl.DataFrame(list(lines), infer_schema_length=None).cast({pl.Null: pl.Float64})


def models_named(summary: Summary, names: Sequence[str]) -> list[ModelSummary]:
    """Return the named models, in the order given."""
    by_name = {model["name"]: model for model in summary["models"]}
    return [by_name[name] for name in names]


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
    kept = set(names[:_MOST_LISTED_MODELS])
    return [model for model in summary["models"] if model["name"] in kept]


def model_table(summary: Summary) -> pl.DataFrame:
    """Return a line for each model, best first."""
    models: list[Any] = summary["models"]
    nested = {key for own in models for key, value in own.items() if isinstance(value, list | dict)}
    keys = [key for key in models[0] if key not in nested and key != "approximation"]
    return _frame({key: model[key] for key in keys} for model in models)


def complexity_table(summary: Summary) -> pl.DataFrame:
    """Return each sweep's candidates from the simplest, with the gap from training to CV error."""
    lines = []
    for sweep in (own for own in summary["sweeps"] if own["best"] is not None):
        models = models_named(summary, sweep["models"])
        for value, model in zip(sweep["values"], models, strict=True):
            cv, train = model["cv"], model["train"]
            lines.append(
                {
                    "sweep": sweep["name"],
                    "value": value,
                    "model": model["name"],
                    "train": train,
                    "cv": cv,
                    "gap": None if cv is None or train is None else cv - train,
                    "fold_se": model["fold_se"],
                    "minimum": model["name"] == sweep["best"],
                    "one_se": model["name"] == sweep["one_se"],
                }
            )
    return _frame(lines)


def fold_loss_table(summary: Summary, names: Sequence[str], folds: pl.DataFrame) -> pl.DataFrame:
    """Return each model's loss in each fold, and its difference from the first model's."""
    losses = [pl.Series(m["fold_losses"], dtype=pl.Float64) for m in models_named(summary, names)]
    return pl.concat(
        folds.select(
            pl.lit(name).alias("model"), "repeat", "fold", loss=own, difference=own - losses[0]
        )
        for name, own in zip(names, losses, strict=True)
    )


def coefficient_table(models: Sequence[ModelSummary]) -> pl.DataFrame:
    """Return every coefficient with its jackknife interval, and its relativity if it has one."""
    return _frame(
        {"model": model["name"], **{k: v for k, v in own.items() if k != "fold_estimates"}}
        for model in models
        for own in model.get("coefficients", ())
    )


def choice_table(models: Sequence[ModelSummary], fold_names: Sequence[str] = ()) -> pl.DataFrame:
    """Return what each model chose on all rows, and in each fold unless they are very many."""
    lines = []
    for model in models:
        by_fold = model["choices"] if len(model["choices"]) <= _MOST_LISTED_FOLDS else []
        names = fold_names or [str(number + 1) for number in range(len(by_fold))]
        for fold, choices in (
            (ALL_ROWS, model["final_choice"]),
            *zip(names, by_fold, strict=False),
        ):
            lines += [
                {"model": model["name"], "fold": fold, "choice": key, "value": _spell(value)}
                for key, value in flat_choices(choices)
            ]
    return _frame(lines)


def flat_choices(choices: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each choice under the name that ``choice_counts`` gives it.

    >>> list(flat_choices({"band(x)": {"cuts": [2.0]}}))
    [('band(x) cuts', [2.0])]
    """
    for key, value in choices.items():
        if isinstance(value, dict):
            yield from ((f"{key} {part}", own) for part, own in value.items())
        else:
            yield key, value


def _spell(value: Any) -> str:
    if isinstance(value, list):
        separator = " | " if value and isinstance(value[0], list) else ", "
        return separator.join(map(_spell, value)) or "none"
    if isinstance(value, float):
        return f"{value:.6g}"
    return "none" if value is None else str(value)


def nested_test_table(summary: Summary) -> pl.DataFrame:
    """Return the likelihood-ratio tests."""
    return _frame(summary.get("tests", ()))
