"""Settling the roles, family, metrics, folds and rows that a study's options ask for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Vector
from outfold.base.errors import (
    DataError,
    ModelError,
    OutfoldError,
    counted,
    list_some,
    shorten,
)
from outfold.data.calendar import period_starts
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset, Features, Roles
from outfold.data.frames import attach, frame_kind
from outfold.data.names import Names, quote_name
from outfold.data.prepare import read_column
from outfold.data.row_names import describe_rows
from outfold.data.table import Table
from outfold.engine.learner import Learner, Setting, columns_of
from outfold.engine.rows import Rows
from outfold.folds.folds import Folds
from outfold.folds.rolling import Rolling
from outfold.folds.scheme import SamplingUnits, Scheme
from outfold.folds.shuffled import KFold
from outfold.inference.entries import Entries, EntrySums
from outfold.metrics.checks import require_in_range, require_two_outcomes
from outfold.metrics.loss import Loss
from outfold.metrics.metric import Metric
from outfold.metrics.ranking import MOST_RANKED_FOLDS, Concordance, Ranking
from outfold.metrics.scorer import Scorer
from outfold.models.external import Estimator
from outfold.models.model import Model
from outfold.models.spelling import read_family, read_loss, read_scheme
from outfold.options.study import Options
from outfold.solvers.families import Family
from outfold.study.response import as_column_name, settle_response, survival_in
from outfold.terms.conditions import require_known_levels
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import split_formula
from outfold.terms.functions import check_expression
from outfold.terms.nodes import Call, columns_in
from outfold.terms.syntax import parse
from outfold.terms.typed_values import TypedValues

_MOST_CLASSES = 1_000  # More labels are taken for numbers that were read as text.
_ROLES = ("weight", "exposure", "group", "time")

_REPORTED_UNASKED = ("auc", "gini", "actual_over_expected")
_FEW_GROUPS_A_FOLD = 20
"""With more, under 5% of a fold's pairs of rows are from one group."""
_MOST_PLAIN_FOLDS = 20
"""Folds that are only samples of the rows are seldom more."""
_ROWS_OF_A_SITE = 100
"""Groups that average this many rows have an AUC of their own that is worth knowing."""


def settle_roles(
    table: Table, source: Any, y: Any, models: Mapping[str, Model], options: Options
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
    table, response = settle_response(table, source, y, models, options)
    columns: dict[str, str] = {}
    for role, value in roles.items():
        if isinstance(value, str):
            columns[role] = names.resolve(value)
        elif value is not None:
            table, columns[role] = attach(table, source, role, value)
    if (survival := survival_in(y, models, names)) is not None:
        if taken := [role for role, name in columns.items() if name in survival.columns]:
            raise DataError(
                f"Column {columns[taken[0]]!r} is part of the response {survival}, so cannot be "
                f"the {taken[0]}. Remove --{taken[0]}."
            )
        columns["duration"] = survival.time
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
    return table.with_codes(_roles_of_numbers(table, settled, models, options)), settled


def _roles_of_numbers(
    table: Table, roles: Roles, models: Mapping[str, Model], options: Options
) -> Iterator[str]:
    """Yield the columns whose roles need numbers, so that value labels give way to their codes."""
    yield from filter(None, (roles.weight, roles.exposure, roles.duration))
    if roles.time and table.convention(roles.time).labels:
        times = read_column(table, roles.time)
        if isinstance(times, Factor) and period_starts(times) is None:
            yield roles.time
    if options.event is None and not roles.duration and table.convention(roles.response).labels:
        formulas = (formula for model in models.values() for formula in model.response_formulas())
        is_transformed = any(isinstance(split_formula(node)[0], Call) for node in formulas)
        if options.family is None:
            is_number = all(map(_is_regression, _fitted_parts(models.values())))
        else:
            is_number = read_family(options.family).name != "binomial"
        if is_number or is_transformed or roles.exposure:
            yield roles.response


def settle_scheme(options: Options, roles: Roles) -> Scheme:
    """Return the scheme of the outer folds."""
    default = KFold() if roles.time is None else Rolling()
    scheme = default if options.folds is None else read_scheme(options.folds)
    return scheme if options.repeats in (None, 1) else scheme.repeated(options.repeats or 0)


def settle_family(
    table: Table, roles: Roles, models: Mapping[str, Model], options: Options, rows: Integers | None
) -> tuple[Family, bool]:
    """Return the study's family, and whether the response is a class in the given rows."""
    if roles.duration is not None:
        return Family("binomial"), True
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

    values, parts = response[~np.isnan(response)], list(_fitted_parts(models.values()))
    pair = _two_values(values)
    if pair and options.event is not None:
        return named or Family("binomial"), True
    has_classifier = any(model.classifies() for model in parts)
    is_binomial = (
        has_classifier
        or table.frame.schema[roles.response] == pl.Boolean
        or (pair == (0, 1) and not all(map(_is_regression, parts)))
        or (bool(pair) and _are_whole(values) and any(map(_names_binomial, parts)))
    )
    family = named or Family("binomial" if is_binomial else "gaussian")
    if family.name != "binomial":
        return family, False
    # Fractions are shares of events. Only a classifier takes over two whole numbers as labels.
    are_codes = has_classifier or bool(pair) or bool(np.isin(values, (0, 1)).all())
    return family, are_codes and _are_whole(values)


def with_loss_for_regressions(
    options: Options, models: Mapping[str, Model], data: Dataset
) -> Options:
    """Return the options with the Brier score as the default loss, if log loss would be unfair.

    A regression of two classes may predict beyond 0 and 1, where log loss is infinite.
    """
    if options.loss is not None or options.family is not None or data.kind.event is None:
        return options
    if any(map(_is_regression, _fitted_parts(models.values()))):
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
    elif default := data.kind.default_loss(
        family.name, family_was_named=options.family is not None
    ):
        loss = Loss(default)
    else:
        loss = Loss.of_family(family)
    if not data.kind.allows_family(family.name):
        raise DataError(
            f"The response {name!r} holds {len(classes):,} labels ({list_some(classes)}). "
            "Convert it to numbers or, for classes, use log_loss, brier or error, with no "
            "--family."
        )
    if not data.kind.predicts_one_number:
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


def default_ranking(family: Family, data: Dataset) -> Metric | None:
    """Return the AUC or the Gini, which is reported unasked; None if neither applies."""
    if family.power == 0 or not data.kind.predicts_one_number:
        return None
    return Concordance("auc") if family.name == "binomial" else Concordance("gini", of_events=False)


def settle_metrics(
    setting: Setting, options: Options, family: Family, rows: Rows, folds: Callable[[], Folds]
) -> Setting:
    """Return the setting with its loss and metrics fitted to the study, or refuse one."""

    def mean_response() -> float:
        total, weight = EntrySums(rows, folds()).reduce((), _response_and_weight)
        return float(total / weight)

    asked = [
        replace(metric, follows_event=options.event is not None)
        if isinstance(metric, Scorer)
        else metric
        for metric in (setting.loss, *map(read_loss, options.metrics))
    ]
    if options.threshold is not None:
        require_two_outcomes("--threshold", family, rows.sample)
        asked = [
            replace(metric, threshold=options.threshold) if metric.calls_classes else metric  # type: ignore[type-var]
            for metric in asked
        ]
    loss, *metrics = _named_apart(
        [metric.for_study(family, rows.sample, mean_response) for metric in asked]
    )
    if not loss.ranks:
        raise ModelError(
            f"{loss} is best at {loss.ideal:g}, so it cannot rank models. Report it with "
            f"--metric {loss}."
        )
    # A common scale takes a fit for each fold, which is what an approximation is asked to avoid.
    is_ranked = any(isinstance(metric, Ranking) for metric in asked) or (
        default_ranking(family, rows.sample) is not None and setting.method != "approximate"
    )
    return replace(
        setting,
        loss=loss,
        threshold=options.threshold,
        metrics=tuple({str(metric): metric for metric in metrics}.values()),
        ranks_across_folds=is_ranked and _folds_are_too_narrow(folds, rows, options),
    )


def _named_apart(metrics: Sequence[Metric]) -> list[Metric]:
    """Return the metrics, with a number after the name of any of the user's that is taken.

    Sums are kept by name, so two different metrics must never share one.
    """
    taken = {*_REPORTED_UNASKED, *(str(metric) for metric in metrics if not metric.is_users)}
    named: list[Metric] = []
    for metric in metrics:
        if (first := metrics.index(metric)) < len(named):
            named.append(named[first])
            continue
        name, number = str(metric), 1
        while metric.is_users and name in taken:
            number += 1
            name = f"{metric}_{number}"
        taken.add(name)
        named.append(metric if number == 1 else metric.renamed(name))
    return named


def _folds_are_too_narrow(realise: Callable[[], Folds], rows: Rows, options: Options) -> bool:
    """Return whether a ranking within folds would mostly set a few groups against themselves.

    The user's own splits are scored as they are, and so are large groups that are a fold each.
    """
    data, is_plain = rows.sample, isinstance(options.folds, int | None)
    if not rows.can_refit or (data.group is None and is_plain):
        return False
    folds = realise()
    if not folds.exhaustive or folds.count > MOST_RANKED_FOLDS:
        return False
    count = folds.count // folds.repeats
    are_small = count < len(data) < _ROWS_OF_A_SITE * count
    if data.group is None:  # A column of very many folds names groups, such as patients.
        return are_small and folds.names is not None and count > _MOST_PLAIN_FOLDS
    if (groups := SamplingUnits.of(data).count) == count:
        return are_small
    return folds.seed is not None and groups <= _FEW_GROUPS_A_FOLD * count


def _response_and_weight(entries: Entries) -> Vector:
    observed = entries.observed
    return np.array([observed.totals(observed.values).sum(), observed.part_weights.sum()])


def row_loss(metric: Metric, family: Family, data: Dataset) -> Loss:
    """Return the loss that judges single rows: the study's if it can, else the deviance."""
    if isinstance(metric, Loss) and not (metric.needs_density or metric.higher_is_better):
        return metric
    return Loss("log_loss") if data.classes else Loss.of_family(family)


def missing_rule(learners: Sequence[Learner], options: Options) -> str:
    """Return what a study of these models does with missing predictors."""
    all_handle_gaps = all(learner.handles_gaps for learner in learners)
    return options.missing or ("keep" if all_handle_gaps else "drop")


def required_columns(learners: Sequence[Learner], options: Options) -> set[str]:
    """Return the predictors without which a study of these models drops a row."""
    if missing_rule(learners, options) == "drop":
        return set(columns_of(learners))
    formulas = (formula for learner in learners for formula in learner.formulas)
    return {name for formula in formulas for node in formula.offsets for name in columns_in(node)}
