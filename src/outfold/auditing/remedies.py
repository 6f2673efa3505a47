"""The study that each kind of leak calls for. Only one that can be run is offered."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Integers
from outfold.auditing.edits import keeping_column, without_column
from outfold.auditing.leaks.sign import Sign
from outfold.auditing.request import Request
from outfold.data.columns import Factor, to_column
from outfold.data.periods import period_starts
from outfold.folds.assign import Units
from outfold.folds.bootstrap import Bootstrap
from outfold.folds.rolling import Rolling
from outfold.folds.shuffled import Holdout, KFold, LeaveOneOut
from outfold.terms.nodes import Call, Name, Node
from outfold.terms.syntax import parse

_FEWEST_GROUPS = 50


def _first_that_runs(requests: Iterable[Request]) -> Request | None:
    for request in requests:
        if request.runs():
            return request
        # The interval that was asked for may not cover the new folds.
        if (
            "interval" in request.keywords
            and (usual := request.with_keywords(interval=None)).runs()
        ):
            return usual
    return None


def without_leaky_column(request: Request, sign: Sign) -> Request | None:
    """Return the study without the column; an encoding or a lag is made honestly instead."""
    study, stand_ins = request.study, list[Node | None]([None])
    if sign.known_lag is not None:
        stand_ins.insert(0, parse(sign.known_lag.label))
    if sign.code == "response_encoded" and sign.key not in (None, *study.data.features.columns):
        stand_ins.insert(0, Call.of("credibility", Name(str(sign.key))))
    edited = (without_column(study, sign.columns[0], stand_in) for stand_in in stand_ins)
    requests = [request.with_models(models) for models in edited if models]
    if sign.code == "recent_response":  # Its gaps only mark the start of each series.
        return _first_that_runs(requests)
    if study.options.where is None and sign.columns[0] in study.dropped.missing_by_column:
        # An average cost is missing without a claim, which may be all that kept those rows out.
        where = f"{Name(study.data.roles.response)} > 0"
        requests += [other.with_keywords(where=where) for other in requests]
    return _first_that_runs(requests)


def for_short_horizon(request: Request, periods: int) -> Request | None:
    """Return the study that forecasts only so many periods ahead."""
    scheme = request.study.scheme
    start = scheme if isinstance(scheme, Rolling) else Rolling()
    gap = min(start.gap, periods - 1)
    shorter = replace(start, horizon=periods - gap, gap=gap)
    return _first_that_runs([request.with_keywords(folds=str(shorter))])


def with_copies_together(request: Request, sign: Sign) -> Request | None:
    """Return the study with each record's copies in one fold, by a column if one will do."""
    study, key = request.study, str(sign.key)
    series = study.table.frame[key]
    sizes = series.gather(study.data.features.rows).unique_counts().to_numpy()
    if sizes.max() * _FEWEST_GROUPS <= len(study.data) and not series.has_nulls():
        kept = request.with_models(keeping_column(study, key))
        if study.data.group is None and (found := _first_that_runs(_grouped(kept, key))):
            return found
    return with_records_whole(request, sign)


def with_records_whole(request: Request, sign: Sign) -> Request | None:
    """Return the study grouped by the records themselves."""
    frame = request.study.table.frame
    records = frame[[name for name in sign.columns if name in frame.columns]].hash_rows()
    return _first_that_runs(_grouped(request, _joined_to_groups(request, records)))


def for_new_groups(request: Request, column: str) -> Request | None:
    """Return the study that scores each group without having seen it."""
    study, series = request.study, request.study.table.frame[column]
    labels: Any = _joined_to_groups(request, series)
    used = study.data.features.rows
    same = len(np.unique(labels[used])) == series.gather(used).n_unique()
    if same and not series.gather(used).has_nulls():
        labels = column
    return _first_that_runs(_grouped(request, labels))


def for_renewals(request: Request, column: str, time: str | None) -> Request:
    """Return the study that scores known groups: in later periods, where there is a time."""
    later = for_forecast(request, time) if time else None
    if later is None:  # Known groups are then meant to be on both sides.
        return request.with_keywords(independent=True)
    if request.study.data.group is not None:
        return later
    return _first_that_runs([later.with_keywords(group=column)]) or later


def for_forecast(request: Request, column: str) -> Request | None:
    """Return the study that trains on earlier rows only."""
    study, series = request.study, request.study.table.frame[column]
    if study.folds.kind == "rolling":
        return request
    changes: dict[str, Any] = {"folds": "rolling" if study.options.folds else None, "repeats": None}
    if study.data.time is not None:
        return _first_that_runs([request.with_keywords(**changes | {"folds": "rolling"})])
    values = to_column(series)
    if (times := period_starts(values) if isinstance(values, Factor) else values) is None:
        return None
    kept = request.with_models(keeping_column(study, column))
    # Rows without a time are trained on, and never scored.
    earliest = np.where(np.isnan(times), np.nanmin(times), times)
    return _first_that_runs(
        [
            kept.with_keywords(time=column, **changes),
            request.with_keywords(time=earliest, **changes),
        ]
    )


def _grouped(request: Request, group: Any) -> Iterator[Request]:
    """Yield ways to keep groups whole, those nearest to the user's own folds first."""
    scheme, grouped = request.study.scheme, request.with_keywords(group=group)
    if isinstance(scheme, Rolling):
        yield grouped.with_keywords(folds=str(replace(scheme, new_groups=True)))
    elif isinstance(scheme, KFold | LeaveOneOut | Bootstrap) or (
        isinstance(scheme, Holdout) and not scheme.column
    ):
        yield grouped
    if request.study.data.time is not None:
        yield grouped.with_keywords(folds="rolling(new_groups=true)", repeats=None)
    for count in (10, 5, 2):
        yield grouped.with_keywords(folds=str(count), repeats=None, time=None)


def _joined_to_groups(request: Request, series: pl.Series) -> Integers:
    """Return labels that keep both the series' values and any declared groups whole."""
    data = request.study.data
    labels = series.hash().rank("dense").to_numpy().astype(np.intp)
    missing = np.flatnonzero(series.is_null().to_numpy())
    labels[missing] = len(labels) + 1 + missing
    if data.group is not None:
        linked = Units.of(replace(data, time=labels[data.features.rows].astype(np.float64)))
        labels[data.features.rows] = linked.spread(np.arange(linked.count))
    return labels
