"""Settling a time to an event: its horizon, and its rows as a weighted outcome by then."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Vector
from outfold.base.errors import DataError, ModelError, OutfoldError, counted, list_some
from outfold.data.column_hints import says_no_event
from outfold.data.columns import Factor, is_date
from outfold.data.dataset import Dataset, Features
from outfold.data.names import quote_name
from outfold.data.prepare import find_missing, read_column
from outfold.data.row_names import describe_rows
from outfold.data.table import Table
from outfold.data.target import FollowUp, Target, TimeToEvent
from outfold.models.fixed import finished_models
from outfold.models.model import Model
from outfold.options.study import Options
from outfold.terms.conditions import require_known_levels
from outfold.terms.evaluate import Evaluator
from outfold.terms.left_side import Survival
from outfold.terms.nodes import Name
from outfold.terms.typed_values import TypedValues

_ROUND_ENOUGH = 0.15  # One digit serves for the default horizon, if it is within this share.
# A horizon is refused if fewer rows reach it, and each would have to stand for so many.
_FEWEST_REMAINING, _MOST_STOOD_FOR = 20, 5
_MOST_CODES = 5  # A time with fewer values is more likely a status.


def with_horizon(
    options: Options,
    survival: Survival | None,
    table: Table,
    rows: Integers | None,
    models: Mapping[str, Model],
) -> Options:
    """Return the options with any ``at``: a finished model's, or near the median follow-up."""
    if survival is None:
        if options.at is not None:
            raise OutfoldError(
                "--at is the horizon of a time to an event. Write the response as surv(time, "
                "event), or remove --at."
            )
        return options
    if options.exposure is not None or options.family not in (None, "binomial"):
        raise OutfoldError(
            f"{survival} has its own follow-up and likelihood, so it takes no --exposure or "
            "--family. Remove it."
        )
    times = _checked_times(table, survival.time, rows)
    horizons = (model.horizon for model in finished_models(models.values()))
    trained = next(filter(None, horizons), None)
    horizon = options.at or trained or _round_median(times)
    if horizon == trained and horizon > times.max():
        raise DataError(
            f"The saved model's horizon {survival.time} = {horizon:g} lies beyond the follow-up, "
            f"which ends at {times.max():g}. If the unit of {survival.time!r} has changed, convert "
            f"it. If not, use an earlier horizon, such as --at {_round_median(times):.15g}."
        )
    return replace(options, at=horizon)


def _checked_times(table: Table, name: str, rows: Integers | None) -> Vector:
    """Return the times that are known, refusing any that is no length of time."""
    times = read_column(table, name, rows)
    if isinstance(times, Factor) or is_date(table.frame.get_column(name)):
        held = f"text ({list_some(times.levels)})" if isinstance(times, Factor) else "dates"
        raise DataError(
            f"The time {name!r} holds {held}. Give a column of numbers that says how long each "
            "row was followed, such as the days from its start to its end."
        )
    rows = np.arange(len(times)) if rows is None else rows
    find_missing(name, times, rows)
    if (negative := times < 0).any():
        raise DataError(
            f"The time {name!r} is negative in {describe_rows(rows[negative], times[negative])}. "
            f"Correct those values, or leave them out with --where '{quote_name(name)} >= 0'."
        )
    if not (times > 0).any():
        raise DataError(f"The time {name!r} is zero or blank in every row. Fill it in.")
    return np.asarray(times[~np.isnan(times)])


def _round_median(times: Vector) -> float:
    """Return a round time near the median, and within the follow-up.

    >>> _round_median(np.array([3.0, 1826, 1826])), _round_median(np.array([0.1, 0.29, 5]))
    (1800.0, 0.3)
    """
    median = float(np.median(times) or np.median(times[times > 0]))
    rounded = float(f"{median:.1g}")
    if abs(rounded / median - 1) <= _ROUND_ENOUGH and rounded <= times.max():
        return rounded
    unit = 10.0 ** (math.floor(math.log10(median)) - 1)
    return float(f"{math.floor(round(median / unit, 9)) * unit:.2g}")


def with_events(table: Table, survival: Survival) -> Table:
    """Return the table with whether any condition is met in place of its first column."""
    if isinstance(survival.event, Name):
        return table
    condition = TypedValues(table).numbers(survival.event)
    columns = {name: read_column(table, name) for name in survival.event_columns}
    features = Features(columns, np.arange(table.frame.height))
    require_known_levels(condition, features)
    with np.errstate(all="ignore"):
        met = Evaluator(features).numbers(condition)
    if not np.isin(met[~np.isnan(met)], (0, 1)).all():
        raise DataError(
            f"The event in {survival} is not a condition. Compare it, as in status == 2."
        )
    return table.with_columns({survival.event_columns[0]: pl.Series(met, nan_to_null=True)})


def require_not_predictors(survival: Survival, predictors: Iterable[str]) -> None:
    """Refuse a predictor that is the time or the event."""
    if leaks := [name for name in predictors if name in survival.columns]:
        raise ModelError(
            f"{leaks[0]!r} is part of the response {survival}, and is not known when follow-up "
            "starts. Remove it from the predictors."
        )


def evident_event(data: Dataset) -> str | None:
    """Return the one of two labels that must be the event, since the other says that none came."""
    events = [label for label in data.classes if not says_no_event(label)]
    return events[0] if len(events) == 1 else None


def require_one_kind_of_event(data: Dataset, survival: Survival, table: Table) -> None:
    """Refuse an event of more than two codes, or one whose only code says nothing."""
    name, codes = data.roles.response, data.classes
    if len(codes) == 2:
        return
    is_number = codes[-1].replace(".", "").lstrip("-").isdecimal()
    comparison = f"{quote_name(name)} == {codes[-1] if is_number else repr(codes[-1])}"
    condition = f"surv({quote_name(survival.time)}, {comparison})"
    if len(codes) < 2:
        raise DataError(
            f"The event {name!r} is {codes[0]!r} in every row. If that is the event, write "
            f"{condition}."
        )
    if table.column(survival.time).drop_nulls().n_unique() < min(len(codes), _MOST_CODES):
        raise DataError(
            f"The event {name!r} has {len(codes):,} values, and the time {survival.time!r} has "
            f"fewer. The time comes first: write {Survival(name, Name(survival.time))}."
        )
    raise DataError(
        f"The event {name!r} has {len(codes):,} codes ({list_some(codes)}), and competing risks "
        f"are not supported. To model one of them, write a condition, as in {condition}. That "
        "treats the others as censored, so it predicts the risk in a world where they cannot "
        "happen, which is higher than the share of rows that will have the event."
    )


def by_horizon(data: Dataset, survival: Survival, table: Table, horizon: float) -> Dataset:
    """Return rows whose response is their event as their weighted outcome by the horizon."""
    time = np.asarray(read_column(table, survival.time, data.features.rows))
    follow_up = FollowUp(time, data.response, data.weight, horizon)
    if fault := _why_not_scorable(follow_up, survival):
        raise DataError(f"{fault} {_remedy(follow_up, survival)}")
    weights, kind = follow_up.censoring_weights(), TimeToEvent(data.classes)
    return data.with_target(Target(follow_up.outcomes, weights, None, kind, follow_up))


def _why_not_scorable(follow_up: FollowUp, survival: Survival) -> str | None:
    horizon, longest = follow_up.horizon, follow_up.time.max()
    when = f"{survival.time} = {horizon:g}"
    if horizon > longest:
        return f"The horizon {when} lies beyond the follow-up, which ends at {longest:g}."
    if not follow_up.outcomes.any():
        return f"No row has the event {survival.event} by the horizon {when}."
    remaining = (follow_up.time >= horizon) & (follow_up.outcomes == 0)
    if not remaining.any():
        return f"No row is followed to the horizon {when} without the event."
    weights = follow_up.censoring_weights()
    each = float(weights[remaining].sum() / follow_up.weight[remaining].sum())
    if each < _MOST_STOOD_FOR or remaining.sum() >= _FEWEST_REMAINING:
        return None
    return (
        f"Follow-up reaches the horizon {when} in only {counted(int(remaining.sum()), 'row')} "
        f"without the event. Each would be weighted to stand for {each:,.0f}, so a few rows would "
        "decide the score."
    )


def _remedy(follow_up: FollowUp, survival: Survival) -> str:
    """Return the advice of a horizon that can be scored, if there is one."""
    times = follow_up.time
    for near in (times, times[follow_up.event > 0]):
        if (near > 0).any():
            for horizon in (_round_median(near), float(np.median(near))):
                if horizon and not _why_not_scorable(replace(follow_up, horizon=horizon), survival):
                    return f"Use another horizon, such as --at {horizon:.15g}."
    return f"Check that {survival} names the time and the event, and any --where condition."
