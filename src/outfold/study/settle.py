"""Settling the roles, family, loss, folds and rows that a study's options ask for."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Integers, Vector
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset, Features, Roles
from outfold.data.frames import attach, frame_kind
from outfold.data.names import Names, quote_name
from outfold.data.periods import period_starts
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
from outfold.study.models.external import Estimator
from outfold.study.response import as_column_name, settle_response
from outfold.study.spelling import read_family, read_loss, read_scheme
from outfold.study.typed_values import TypedValues
from outfold.terms.conditions import require_known_levels
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import split_formula
from outfold.terms.functions import check_expression
from outfold.terms.nodes import Call, columns_in
from outfold.terms.syntax import parse

_MOST_CLASSES = 1_000
_ROLES = ("weight", "exposure", "group", "time")


def settle_roles(
    table: Table, source: Any, y: Any, specs: Mapping[str, Model], options: Options
) -> tuple[Table, Roles]:
    """Return the table with any roles that were passed as values, and the roles' columns."""
    if options.response is not None:
        if y is not None:
            raise OutfoldError("y and response are two names for one argument. Give only one.")
        y = options.response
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
    settled = Roles(response, **columns)
    return table.with_codes(_roles_of_numbers(table, settled, specs, options)), settled


def _roles_of_numbers(
    table: Table, roles: Roles, specs: Mapping[str, Model], options: Options
) -> Iterator[str]:
    """Yield the columns whose roles need numbers, so that value labels give way to their codes."""
    yield from filter(None, (roles.weight, roles.exposure))
    if roles.time and table.convention(roles.time).labels:
        times = read_column(table, roles.time)
        if isinstance(times, Factor) and period_starts(times) is None:
            yield roles.time
    if options.event is None and table.convention(roles.response).labels:
        formulas = (formula for model in specs.values() for formula in model.response_formulas())
        is_transformed = any(isinstance(split_formula(node)[0], Call) for node in formulas)
        if options.family is None:
            is_number = all(map(_is_regression, _fitted_parts(specs.values())))
        else:
            is_number = read_family(options.family).name != "binomial"
        if is_number or is_transformed or roles.exposure:
            yield roles.response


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
    named = None if options.family is None else read_family(options.family)
    response = read_column(table, roles.response, rows)
    if roles.exposure is not None:
        if named is None:
            raise OutfoldError(
                f"--exposure needs --family, to say how {roles.response!r} varies with it. Use "
                "poisson for counts, tweedie for costs, or binomial for successes out of trials."
            )
        return named, False
    if isinstance(response, Factor):
        return named or Family("binomial"), True

    values, models = response[~np.isnan(response)], list(_fitted_parts(specs.values()))
    pair = _two_values(values)
    if pair and options.event is not None:
        return named or Family("binomial"), True
    has_classifier = any(model.classifies() for model in models)
    is_binomial = (
        has_classifier
        or table.frame.schema[roles.response] == pl.Boolean
        or (pair == (0, 1) and not all(map(_is_regression, models)))
        or (bool(pair) and _are_whole(values) and any(map(_names_binomial, models)))
    )
    family = named or Family("binomial" if is_binomial else "gaussian")
    if family.name != "binomial":
        return family, False
    # Fractions are shares of events. Only a classifier takes over two whole numbers as labels.
    are_codes = has_classifier or bool(pair) or bool(np.isin(values, (0, 1)).all())
    return family, are_codes and _are_whole(values)


def with_loss_for_regressions(
    options: Options, specs: Mapping[str, Model], data: Dataset
) -> Options:
    """Return the options with the Brier score as the default loss, if log loss would be unfair.

    A regression of two classes may predict beyond 0 and 1, where log loss is infinite.
    """
    if options.loss is not None or options.family is not None or len(data.classes) != 2:
        return options
    if any(map(_is_regression, _fitted_parts(specs.values()))):
        return replace(options, loss="brier")
    return options


def _two_values(values: Vector) -> tuple[float, ...]:
    """Return the lower and the higher value if there are just two, and otherwise nothing."""
    if not len(values):
        return ()
    low, high = float(values.min()), float(values.max())
    return (low, high) if low < high and ((values == low) | (values == high)).all() else ()


def _are_whole(values: Vector) -> bool:
    return bool((values == values.round()).all())


def _fitted_parts(models: Iterable[Model]) -> Iterator[Model]:
    """Yield the models, with each wrapper replaced by those inside it."""
    for model in models:
        if model.wraps:
            yield from _fitted_parts(part for part in model.parts if isinstance(part, Model))
        else:
            yield model


def _names_binomial(model: Model) -> bool:
    return str(model.named_family()).lower() == "binomial"


def _is_regression(model: Model) -> bool:
    """Return whether it is another library's regressor, or names a family for numbers."""
    is_settled = isinstance(model, Estimator) or model.named_family() is not None
    return is_settled and not _names_binomial(model)


def settle_loss(options: Options, family: Family, data: Dataset) -> Metric:
    """Return the loss, refusing a response that it or the family does not allow."""
    name, classes = data.roles.response, data.classes
    if len(classes) > _MOST_CLASSES:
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
    if family.name == "binomial" and data.features.exposure is not None:
        _require_trials(data, data.features.exposure)
    if options.family is not None:
        require_in_range(family, data)
    return loss


def _require_trials(data: Dataset, exposure: Vector) -> None:
    if (odd := exposure != exposure.round()).any():
        name = str(data.roles.exposure)
        raise DataError(
            f"For the binomial family, the exposure {name!r} must count trials, and is not whole "
            f"in {describe_rows(data.features.rows[odd], exposure[odd])}. For time at risk, "
            f"remove --exposure, and use glm(... + offset(log({quote_name(name)})), link=cloglog)."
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
    condition = TypedValues(table).numbers(condition)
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
