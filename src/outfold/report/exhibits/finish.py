"""The last step: from sums to tables."""

from itertools import pairwise
from statistics import NormalDist

import numpy as np
import polars as pl

from outfold.arrays import Matrix, Vector
from outfold.report.exhibits.bins import Levels
from outfold.report.exhibits.plan import Binning, Plan
from outfold.report.exhibits.sums import Sums, Tally, value_label

OTHER_LEVELS = "(all others)"
# With fewer, the spread of the residuals says too little about a bin's mean.
_FEWEST_UNITS, _FEWEST_EVENTS = 20, 5
_LORENZ_POINTS = np.linspace(0, 1, 101)


def finish_exhibits(plan: Plan, sums: Sums) -> dict[str, pl.DataFrame]:
    """Return each exhibit's table, by name. Weights and counts are those of one repeat."""
    parts: dict[str, list[pl.DataFrame]] = {}
    for binning, tally in zip(plan.binnings, sums.tallies, strict=True):
        if np.count_nonzero(tally.entries) > 1:
            parts.setdefault(binning.exhibit, []).append(_binned(plan, binning, tally))
    for name, own in sums.lorenz.items():
        parts.setdefault("lorenz", []).append(_lorenz(name, own))
    tables = {name: pl.concat(frames) for name, frames in parts.items()}
    if plan.by_split:
        tables["folds"] = _folds(plan, sums.splits)
    if plan.confusion:
        tables["confusion"] = _confusion(plan, sums.confusion)
    if sums.loss > 0:
        tables["worst_rows"] = _worst_rows(plan, sums)
    return {
        name: table.with_columns(pl.selectors.float().replace([np.nan, np.inf, -np.inf], None))
        for name, table in tables.items()
    }


def _binned(plan: Plan, binning: Binning, tally: Tally) -> pl.DataFrame:
    repeats, filled = plan.summary["folds"]["repeats"], tally.entries > 0
    with np.errstate(all="ignore"):
        actual, expected = tally.actual / tally.weight, tally.expected / tally.weight
        lower, upper = _interval(plan, tally, actual)
        ratios = np.where((expected > 0) & (actual >= 0), actual / expected, np.nan)
        mean = tally.value / tally.weight
    about = {
        "column": {"predictor": binning.column},
        "prediction": {} if binning.label is None else {"class": plan.classes[binning.label]},
    }.get(binning.by)
    if about is None:
        about = {"sorted_by": (" / " if binning.by == "ratio" else " - ").join(binning.models)}
    shared = {
        "bin": np.cumsum(filled),
        **({"range": _ranges(plan, binning, tally)} if binning.by == "column" else {}),
        **({} if binning.by == "prediction" else {"mean": mean}),
        "rows": np.round(tally.entries / repeats).astype(np.int64),
        "weight": tally.weight / repeats,
        "actual": actual,
        "lower": lower,
        "upper": upper,
    }
    return pl.concat(
        pl.DataFrame(
            {**about, "model": model, **shared, "expected": own, "actual_over_expected": ratio}
        ).filter(filled)
        for model, own, ratio in zip(binning.models, expected, ratios, strict=True)
    )


def _interval(plan: Plan, tally: Tally, actual: Vector) -> tuple[Vector, Vector]:
    """Return the range within which chance could have moved each bin's mean response."""
    interval, repeats = plan.summary.get("interval"), plan.summary["folds"]["repeats"]
    units, squares, crossed, weights = tally.moments
    gap = actual - tally.expected[0] / tally.weight
    spread = (squares - 2 * gap * crossed + gap**2 * weights) * units / (units - 1)
    quantile = NormalDist().inv_cdf(0.5 + (interval["level"] if interval else 0.95) / 2)
    reach = quantile * np.sqrt(spread) / tally.weight
    family = plan.summary["family"]
    rarer = tally.events
    if plan.classes:
        rarer = np.minimum(rarer, tally.entries - rarer)
    enough = (units >= _FEWEST_UNITS) & (rarer >= _FEWEST_EVENTS * repeats) & (spread > 0)
    reach = np.where(enough & plan.outline.error_bars, reach, np.nan)
    floor = -np.inf if family in ("gaussian", "tweedie(0)") else 0.0
    ceiling = 1.0 if family == "binomial" else np.inf
    return np.maximum(actual - reach, floor), np.minimum(actual + reach, ceiling)


def _ranges(plan: Plan, binning: Binning, tally: Tally) -> list[str]:
    if isinstance(binning.bins, Levels):
        return [*binning.bins.levels, OTHER_LEVELS]
    dated = binning.column in plan.outline.dates
    for digits in range(3, 16):  # As few as keep the bins apart.
        lows, highs = (
            [value_label(v, dated, digits) for v in own] for own in (tally.low, tally.high)
        )
        filled = np.flatnonzero(tally.entries)
        if all(highs[before] != lows[after] for before, after in pairwise(filled)):
            break
    ends = zip(lows, highs, strict=True)
    return [low if low == high else f"{low} to {high}" for low, high in ends]


def _lorenz(model: str, sums: Matrix) -> pl.DataFrame:
    """Return the mean of the splits' own curves, since the Gini too is taken within each."""
    curves = []
    for weight, actual in zip(*sums, strict=True):
        if actual.sum() > 0:
            along, up = (np.append(0, np.cumsum(own)) / own.sum() for own in (weight, actual))
            curves.append(np.interp(_LORENZ_POINTS, along, up))
    shares = np.mean(curves or [_LORENZ_POINTS], axis=0)
    return pl.DataFrame(
        {"model": model, "share_of_weight": _LORENZ_POINTS, "share_of_response": shares}
    )


def _folds(plan: Plan, sums: Matrix) -> pl.DataFrame:
    outline, rows, count = plan.outline, plan.summary["rows"], plan.summary["folds"]["count"]
    held, (repeat, fold) = sums[0].astype(np.int64), np.divmod(np.arange(outline.splits), count)
    train = rows - held if outline.train_rows is None else outline.train_rows.astype(np.int64)
    if outline.spans is not None:
        spans = outline.spans.T
    elif outline.train_rows is None:
        stop = np.cumsum(held) - repeat * rows
        spans = np.array([0 * held, 0 * held + rows, stop - held, stop])
    else:
        spans = np.array([0 * held, train, train, train + held])
    names = outline.fold_names or [str(number + 1) for number in range(count)]
    with np.errstate(all="ignore"):
        mean = sums[2] / sums[1]
    ends = ("train_from", "train_to", "held_out_from", "held_out_to")
    return pl.DataFrame(
        {
            "repeat": repeat + 1,
            "fold": [names[number] for number in fold],
            "train_rows": train,
            "held_out_rows": held,
            "weight": sums[1],
            **({} if len(plan.classes) > 2 else {"mean_response": mean}),
            **dict(zip(ends, spans / rows, strict=True)),
        }
    )


def _confusion(plan: Plan, weights: Vector) -> pl.DataFrame:
    count = len(plan.classes)
    return pl.DataFrame(
        {
            "model": plan.models[0],
            "observed": [label for label in plan.classes for _ in range(count)],
            "predicted": list(plan.classes) * count,
            "weight": weights / plan.summary["folds"]["repeats"],
        }
    ).with_columns(share_of_class=pl.col("weight") / pl.col("weight").sum().over("observed"))


def _worst_rows(plan: Plan, sums: Sums) -> pl.DataFrame:
    rows = sums.worst.filter(pl.col("loss") > 0)
    if len(plan.classes) > 1 and plan.classes != ("0", "1"):
        rows = rows.with_columns(
            observed=pl.Series(plan.classes).gather(rows["observed"].cast(pl.Int64))
        )
    return rows.select(
        pl.lit(plan.models[0]).alias("model"),
        "row",
        (pl.col("loss") / sums.loss).alias("share_of_loss"),
        pl.exclude("row", "loss"),
    )
