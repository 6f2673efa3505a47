"""Settling the roles, family, loss, folds and rows that a study's options ask for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Integers, Vector
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset, Features, Roles
from outfold.data.frames import attach, frame_kind
from outfold.data.names import Names, quote_name
from outfold.data.prepare import describe_rows, read_column
from outfold.data.table import Table
from outfold.errors import (
    DataError,
    OutfoldError,
    SplitError,
    counted,
    list_some,
    shorten,
)
from outfold.folds.rolling import Rolling
from outfold.folds.scheme import Scheme
from outfold.folds.shuffled import KFold
from outfold.options.study import Options
from outfold.solvers.families import Family
from outfold.stats.checks import require_in_range
from outfold.stats.loss import Loss
from outfold.stats.metric import Metric
from outfold.study.model import Model
from outfold.study.response import as_column_name, settle_response
from outfold.study.spelling import read_family, read_loss, read_scheme
from outfold.terms.conditions import require_known_levels
from outfold.terms.evaluate import Evaluator
from outfold.terms.functions import check_expression
from outfold.terms.nodes import columns_in
from outfold.terms.syntax import parse

_MOST_CLASSES = 1_000
_ROLES = ("weight", "exposure", "group", "time")


def settle_roles(
    table: Table, source: Any, y: Any, specs: Mapping[str, Model], options: Options
) -> tuple[Table, Roles]:
    """Return the table with any roles that were passed as values, and the roles' columns."""
    names = Names(table.frame.columns)
    roles = {role: as_column_name(getattr(options, role)) for role in _ROLES}
    # Beside an array, the first Series sets the index that the others must share.
    indexed = (data for data in (source, y, *roles.values()) if frame_kind(data) == "pandas")
    source = next(indexed, source)
    table, response = settle_response(table, source, y, specs, options)
    columns: dict[str, str] = {}
    for role, value in roles.items():
        if isinstance(value, str):
            columns[role] = names.resolve(value)
        elif value is not None:
            table, columns[role] = attach(table, source, role, value)
    for role, name in columns.items():
        if name == response:
            raise DataError(
                f"Column {name!r} is the response, so cannot be the {role}. Use another."
            )
        if table.frame.schema[name] == pl.Object:
            raise DataError(f"The {role} column {name!r} holds Python objects. Convert it.")
    if "weight" in columns and columns["weight"] == columns.get("exposure"):
        raise DataError(
            f"Column {columns['weight']!r} has two roles. Give it one: --exposure already weights "
            "the rows."
        )
    return table, Roles(response, **columns)


def settle_scheme(options: Options, roles: Roles) -> Scheme:
    """Return the scheme of the outer folds."""
    default = KFold() if roles.time is None else Rolling()
    scheme = default if options.folds is None else read_scheme(options.folds)
    if options.repeats in (None, 1):
        return scheme
    if not isinstance(scheme, KFold) or scheme.repeats not in (1, options.repeats):
        raise SplitError(f"--repeats reshuffles k folds, and cannot apply to {scheme}. Remove it.")
    return replace(scheme, repeats=options.repeats or 0)


def settle_family(
    table: Table, roles: Roles, specs: Mapping[str, Model], options: Options, rows: Integers | None
) -> tuple[Family, bool]:
    """Return the study's family, and whether the response is a class in the given rows."""
    response = read_column(table, roles.response, rows)
    classifies = any(model.classifies() for model in specs.values())
    if options.family is not None:
        family = read_family(options.family)
    elif roles.exposure is not None:
        raise OutfoldError(
            f"--exposure needs --family, to say how {roles.response!r} varies with it. Use poisson "
            "for counts, tweedie for costs, or binomial for successes out of trials."
        )
    else:
        is_label = isinstance(response, Factor) or table.frame.schema[roles.response] == pl.Boolean
        family = Family("binomial" if is_label or classifies else "gaussian")
    if family.name != "binomial":
        return family, False
    # Numbers other than 0 and 1 are labels only to a classifier; otherwise they are shares.
    values = np.zeros(1) if isinstance(response, Factor) else response[~np.isnan(response)]
    labels = classifies and bool((values == values.round()).all())
    return family, roles.exposure is None and (labels or bool(np.isin(values, (0, 1)).all()))


def settle_loss(options: Options, family: Family, data: Dataset) -> Metric:
    """Return the loss, refusing a response that it or the family does not allow."""
    name, classes = data.roles.response, data.classes
    if len(classes) == 1 or len(classes) > _MOST_CLASSES:
        raise DataError(
            f"The response {name!r} has {counted(len(classes), 'label')} ({list_some(classes)}), "
            f"and classes must number from 2 to {_MOST_CLASSES:,}. If it holds numbers, convert it."
        )
    if options.loss is not None:
        loss = read_loss(options.loss)
    elif len(classes) > 2 or (options.family is None and family.name == "binomial"):
        loss = Loss("log_loss")
    else:
        loss = Loss.of_family(family)
    if len(classes) > 2:
        if family.name != "binomial":
            raise DataError(
                f"The response {name!r} holds {len(classes):,} labels ({list_some(classes)}). "
                "Convert it to numbers or, for classes, use log_loss, brier or error, with no "
                "--family."
            )
        return loss
    if options.family is not None:
        require_in_range(family, data)
    if family.name == "binomial" and data.features.exposure is not None:
        _require_trials(data, data.features.exposure)
    return loss


def _require_trials(data: Dataset, exposure: Vector) -> None:
    if (odd := exposure != exposure.round()).any():
        name = str(data.roles.exposure)
        raise DataError(
            f"For the binomial family, the exposure {name!r} must count trials, and is not whole "
            f"in {describe_rows(data.features.rows[odd], exposure[odd])}. For time at risk, use "
            f"glm(... + offset(log({quote_name(name)})), link=cloglog) instead."
        )


def select_rows(table: Table, names: Names, where: str | None) -> Integers | None:
    """Return the rows that meet the condition, or None if there is none."""
    if where is None:
        return None
    where, rows = str(where), np.arange(table.frame.height)
    try:
        condition = check_expression(parse(where), names.resolve)
    except DataError as error:
        raise DataError(f"{error} In --where, put levels in quotes: area == 'city'.") from None
    features = Features({name: read_column(table, name) for name in columns_in(condition)}, rows)
    require_known_levels(condition, features)
    with np.errstate(all="ignore"):
        met = Evaluator(features).numbers(condition)
    if not np.isin(met[~np.isnan(met)], (0, 1)).all():
        raise DataError(
            f"--where {shorten(where)!r} is not a condition. Compare it, as in 'claims > 0'."
        )
    if not (met == 1).any():
        raise DataError(f"No row meets --where {shorten(where)!r}. Loosen the condition.")
    return np.flatnonzero(met == 1)
