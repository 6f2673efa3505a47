"""Finding the response, checking its blanks and classes, and keeping it from the predictors."""

from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl

from outfold.base.errors import DataError, ModelError, counted, list_some, shorten, suggest
from outfold.data.columns import Factor, compact_codes, number_label, to_column
from outfold.data.dataset import Dataset
from outfold.data.frames import add_column, load_values, name_of, same_values
from outfold.data.names import Names, quote_name
from outfold.data.prepare import Dropped
from outfold.data.table import Table
from outfold.data.target import target_kind
from outfold.data.value_labels import ValueLabels, code_text
from outfold.metrics.checks import remedy_for_codes
from outfold.models.model import Model
from outfold.models.reading import formulas_in
from outfold.options.study import Options
from outfold.terms.formula import read_response, split_formula
from outfold.terms.left_side import Survival
from outfold.terms.nodes import Dot, Name, Node
from outfold.terms.syntax import parse

_ROWS_SAMPLED = 50  # Compared first, to rule out most columns without reading them whole.


def as_column_name(value: Any) -> Any:
    """Return a whole number as the name of a column, as pandas allows; anything else as it is."""
    return str(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


def _typed_responses(y: Any, models: Mapping[str, Model], names: Names) -> list[Node]:
    """Return the formulas' left sides and any ``y`` in text; or else what finished models fit."""
    formulas = (formula for model in models.values() for formula in model.response_formulas())
    lefts = [left for formula in formulas if (left := split_formula(formula)[0]) is not None]
    texts = [y] if isinstance(y, str) else []
    if not lefts and y is None:
        texts = [name for model in models.values() for name in model.trained_responses()]
    for text in texts:
        is_survival = names.find(text) is None and text.lstrip().lower().startswith("surv(")
        lefts.append(parse(text) if is_survival else Name(text))
    return lefts


def survival_in(y: Any, models: Mapping[str, Model], names: Names) -> Survival | None:
    """Return the time to an event that the study predicts, if that is its response."""
    lefts = _typed_responses(as_column_name(y), models, names)
    if not any(read := [*map(Survival.of, lefts)]):
        return None
    if not isinstance(y, str | None):
        raise ModelError("surv() reads its time and event from columns of the data. Remove y.")
    if isinstance(y, str) and read[-1] is None:  # Beside the formulas, y may name just the event.
        lefts, read = lefts[:-1], read[:-1]
    resolved = [survival and survival.resolved(names.resolve) for survival in read]
    if len(set(resolved)) > 1:
        raise ModelError(
            "All models must predict the same response, but the study names "
            f"{list_some(dict.fromkeys(map(str, lefts)))}. Write one of them in every formula."
        )
    return resolved[0]


def settle_response(
    table: Table, source: Any, y: Any, models: Mapping[str, Model], options: Options
) -> tuple[Table, str]:
    """Return the table with the response as one of its columns, and that column's name."""
    names, y = Names(table.frame.columns), as_column_name(y)
    typed = [read_response(left)[0] for left in _typed_responses(y, models, names)]
    responses = list(dict.fromkeys(names.find(name) or name for name in typed))
    if len(responses) > 1:
        raise ModelError(
            f"All models must predict the same column, but the study names {list_some(responses)}. "
            "Name only one as the response, or run a study for each."
        )
    if y is None or isinstance(y, str):
        if not responses:
            raise ModelError(
                "No model names the response. Name its column with --response, or before the ~ "
                "of a formula."
            )
        return table, names.resolve(responses[0])
    return _attach_values(table, source, y, responses[0] if responses else None, models, options)


def _attach_values(
    table: Table,
    source: Any,
    y: Any,
    named: str | None,
    models: Mapping[str, Model],
    options: Options,
) -> tuple[Table, str]:
    """Return the table with ``y`` in it once. ``named`` is the formulas' name for the response."""
    label = name_of(y)
    name = named or label or "y"
    loaded = load_values(table, source, name, y)
    values, columns = loaded.column(name), table.frame.columns
    for known in (named, label):
        if known in columns and named in (None, known) and same_values(table.column(known), values):
            return table, known
    if named in columns:  # The y that was passed is the response, whatever the table holds.
        table = table.without(named)

    copies = _copies(table, values)
    if not copies and label in table.frame.columns:
        # A name alone does not settle it: 2 * x + noise is still called x.
        if _follows_from(table.column(label), values):
            copies = [label]
        elif not all(_names_in(formula, Names([label])) for formula in _with_dot(models)):
            table = table.with_notes(
                f"y has the same name as the column {label!r}, but its values do not follow from "
                "that column, so that column stays a predictor. If y was derived from it, drop it "
                "from the data."
            )
    if not copies:
        return add_column(table, loaded)
    _refuse_as_predictors(copies, models)
    note = f"y was taken from {list_some(copies)}, so that column is not used as a predictor."
    if named is None and len(copies) == 1 and same_values(table.column(copies[0]), values):
        return table.with_notes(note), copies[0]
    if all(_names_in(formula, Names(copies)) == set(copies) for formula in _with_dot(models)):
        return add_column(table, loaded)  # Every formula with a dot removes them already.
    if needed := set(copies).intersection(_named_by_options(options, Names(columns))):
        raise DataError(
            f"y was taken from {list_some(needed)}, which an option reads too. Make y a column of "
            f"the data, and leave {list_some(needed)} out of the predictors, as in y ~ . - x."
        )
    return add_column(table.without(*copies).with_notes(note), loaded)


def _copies(table: Table, values: pl.Series) -> list[str]:
    """Return the columns that hold the very values of the response."""
    if values.dtype == pl.Object or values.n_unique() < 2:
        return []
    first = values[0]
    sample = values.head(_ROWS_SAMPLED)
    return [
        series.name
        for series in table.frame
        if _may_equal(series[0], first)
        and same_values(series.alias("").head(_ROWS_SAMPLED), sample)
        and same_values(series.alias(""), values)
    ]


def _may_equal(first: object, second: object) -> bool:
    """Rule out most columns of numbers by one value, which matters when there are thousands."""
    if isinstance(first, int | float) and isinstance(second, int | float):
        return not abs(first - second) > 1e-6 * abs(second)
    return True


def _follows_from(source: pl.Series, values: pl.Series) -> bool:
    """Return whether the values are a function of the source: monotone, or a recoding of levels."""
    try:
        x, y = (to_column(series) for series in (source, values))
    except DataError:
        return False
    known = np.ones(len(x), dtype=bool)
    for column in (x, y):
        known &= column.codes >= 0 if isinstance(column, Factor) else np.isfinite(column)
    if known.sum() < 3:
        return False
    x_codes, y_codes = compact_codes(x[known]), compact_codes(y[known])
    by_level = np.zeros(x_codes.max() + 1, dtype=np.intp)
    by_level[x_codes] = y_codes
    if not y_codes.any() or (by_level[x_codes] != y_codes).any():
        return False
    steps = np.diff(by_level)
    is_monotone = (steps >= 0).all() or (steps <= 0).all()
    # Each label of a number covers one run of it, whatever the alphabet's order of the labels.
    is_banding = np.count_nonzero(steps) == y_codes.max() and isinstance(y, Factor)
    return bool(is_monotone or is_banding or 2 * len(by_level) <= len(x_codes))


def _refuse_as_predictors(copies: list[str], models: Mapping[str, Model]) -> None:
    for formula in _formulas(models):
        # A name after a minus sign is being removed.
        removes = any("-" in getattr(node, "operators", ()) for node in _predictor_nodes(formula))
        if not removes and (named := _names_in(formula, Names(copies))):
            raise ModelError(
                f"y was taken from {list_some(sorted(named))}, which is also a predictor. Remove "
                "it from the formula."
            )


def _formulas(models: Mapping[str, Model]) -> Iterator[Node]:
    return (formula for model in models.values() for formula in formulas_in(model))


def _with_dot(models: Mapping[str, Model]) -> Iterator[Node]:
    return (formula for formula in _formulas(models) if Dot() in _predictor_nodes(formula))


def _predictor_nodes(formula: Node) -> Iterator[Node]:
    return split_formula(formula)[1].walk()


def _names_in(formula: Node, names: Names) -> set[str]:
    typed = (node.name for node in _predictor_nodes(formula) if isinstance(node, Name))
    return {name for name in map(names.find, typed) if name is not None}


def _named_by_options(options: Options, names: Names) -> set[str]:
    roles = map(as_column_name, (options.weight, options.exposure, options.group, options.time))
    typed = [role for role in roles if isinstance(role, str)]
    for text in (options.where, options.folds):
        if isinstance(text, str):
            typed += [node.name for node in parse(text).walk() if isinstance(node, Name)]
    return {name for name in map(names.find, typed) if name is not None}


def refuse_blanks_for_zeros(data: Dataset, dropped: Dropped, rows_kept: int) -> None:
    """Refuse an amount that is blank in most rows, and zero in none.

    Joining claims to policies leaves such blanks. Dropping them would keep only the policies that
    claimed, and so multiply every price. ``data`` may be a sample of the ``rows_kept``, if it
    holds a zero whenever they do.
    """
    name = data.roles.response
    blank = dropped.missing_by_column.get(name, 0)
    rows = rows_kept + dropped.missing
    if 2 * blank <= rows or data.classes or not data.response.all():
        return
    raise DataError(
        f"The response {name!r} is blank in {blank:,} of {rows:,} rows, and zero in none. If a "
        "blank means zero, as for a policy without claims, write 0 in those cells: leaving them "
        "out would inflate every prediction. If they are unknown, or you mean to model only the "
        f"other rows, keep those with --where '{quote_name(name)} != 0'."
    )


def require_two_classes(data: Dataset, dropped: Dropped) -> None:
    """Refuse a response of classes of which the usable rows hold only one."""
    if not data.classes or data.response.min() < data.response.max():
        return
    name, label = data.roles.response, data.classes[int(data.response[0])]
    remedy = (
        "If a blank means the other class, fill those cells in. Otherwise check any --where "
        "condition."
    )
    gaps = dropped.missing_by_column
    if predictors := sorted(gaps.keys() - {name}, key=lambda column: -gaps[column]):
        remedy = (
            f"Gaps in {list_some(predictors)} dropped {counted(dropped.missing, 'row')}. A "
            "predictor that is recorded for only one outcome gives the response away, so leave it "
            "out. To keep the rows, use --missing fill."
        )
    raise DataError(
        f"The response {name!r} has 1 label ({list_some([label])}) in the rows that are used, and "
        f"classes need two. {remedy}"
    )


def with_event(data: Dataset, event: object, value_labels: ValueLabels) -> Dataset:
    """Return the rows with the named class as the event, which is the later of two classes.

    A class that has a value label may be named by its code.
    """
    if event is None:
        return data
    if data.kind.event is None:
        raise _not_two_classes(data)
    typed = number_label(float(event)) if isinstance(event, Real) else str(event)
    spellings = [typed, {"true": "1", "false": "0"}.get(typed.lower(), typed)]
    of_code = [label for code, label in value_labels if code_text(code) in spellings]
    matches = (
        [label for label in data.classes if label in spellings]
        or [label for label in data.classes if label in of_code]
        or [label for label in data.classes if label.casefold() == typed.strip().casefold()]
    )
    if len(matches) != 1:
        raise DataError(
            f"The response {data.roles.response!r} has no label {shorten(typed)!r}. "
            f"{suggest(typed, data.classes)}"
        )
    if matches[0] == data.kind.event:
        return data
    return data.with_response(1 - data.response, target_kind(data.classes[::-1]))


def _not_two_classes(data: Dataset) -> DataError:
    values = data.classes or np.unique(data.totals).tolist()
    remedy = "Remove it. For a time to an event, write the response as surv(time, event)."
    if data.classes:
        remedy = (
            "If one of them means unknown, name it with --missing-value. To predict them all, "
            "remove --event."
        )
    elif for_codes := remedy_for_codes(data):
        remedy = f"{for_codes} Three or more classes take no --event."
    return DataError(
        f"--event picks one of two labels, and the response {data.roles.response!r} holds "
        f"{counted(len(values), 'value')} ({list_some(values)}). {remedy}"
    )
