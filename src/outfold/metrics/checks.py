"""Whether a response suits its family and metric, and whether an amount is per unit of exposure."""

import shlex
from collections.abc import Iterable

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.errors import DataError, ModelError, list_some
from outfold.data.dataset import Dataset
from outfold.data.names import quote_name
from outfold.data.row_names import describe_rows
from outfold.solvers.families import Family
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Formula
from outfold.terms.nodes import Node, columns_in

_MOST_CODES = 10
"""A response with more distinct whole numbers is a count or a measurement."""

_MOST_ROWS = 200_000  # Sampled to find how a column grows with the exposure.
_FEWEST_ROWS, _LEAST_LOG_SPREAD = 5, 0.01  # With less of either, that growth is not estimated.
_MARGIN_SES = 3  # Wide, since an offset is refused on the strength of these limits.


def remedy_for_codes(data: Dataset) -> str:
    """Return what to do if the response may be three or more codes of classes; else nothing."""
    values = np.unique(data.response)
    if data.roles.exposure or not 2 < len(values) <= _MOST_CODES or (values % 1).any():
        return ""
    return (
        f"If a code means unknown, name it, as in --missing-value {values[-1]:.0f}, which applies "
        f"to every column. If each code is a class, use --text {shlex.quote(data.roles.response)}."
    )


def require_one_number(what: object, data: Dataset, remedy: str = "Remove it.") -> None:
    """Refuse more than two classes, since ``what`` needs each prediction to be one number."""
    if not data.kind.predicts_one_number:
        raise ModelError(
            f"{what} needs a number or two classes, and {data.roles.response!r} has "
            f"{len(data.classes):,} classes. {remedy}"
        )


def require_in_range(family: Family, data: Dataset) -> None:
    """Refuse a response that the family does not allow."""
    name = data.roles.response
    if not data.kind.allows_family(family.name):
        raise DataError(
            f"The response {name!r} has {len(data.classes):,} classes ({list_some(data.classes)}), "
            f"which the {family} family cannot model. Leave out the family; or, if it holds "
            "numbers, convert it."
        )
    if data.kind.predicts_one_number and (outside := ~family.allows(data.response)).any():
        remedy = "Correct those values, or choose another family."
        if family.name == "binomial":
            remedy = "For counts out of several trials, name the trials with --exposure."
            remedy = f"{remedy_for_codes(data)} {remedy}".lstrip()
            if data.roles.exposure:
                remedy = f"{data.roles.exposure!r} must count the trials, and be no smaller."
        elif (data.response[outside] == 0).all():
            remedy = f"Use tweedie in place of {family}, or {_only_positive(name)}"
        raise DataError(
            f"For the {family} family, the response {name!r} must be {family.response_range}"
            f"{' per trial' if family.name == 'binomial' and data.roles.exposure else ''}, and is "
            f"not in {describe_rows(data.features.rows[outside], data.totals[outside])}. {remedy}"
        )


def require_modelled(formula: Formula, family: Family, data: Dataset) -> None:
    """Refuse a response that the formula's left side, or else the family, does not allow."""
    if (scale := formula.scale) is None:
        require_in_range(family, data)
        return
    name = data.roles.response
    if data.classes:
        raise DataError(
            f"{scale.spell(name)} needs numbers, and the response holds the classes "
            f"{list_some(data.classes)}. Remove the {scale.function}."
        )
    if (outside := ~np.isfinite(scale.forward(data.response))).any():
        raise DataError(
            f"{scale.spell(name)} needs {name!r} {scale.allowed}, and it is not in "
            f"{describe_rows(data.features.rows[outside], data.totals[outside])}. "
            f"Use a GLM with a log link, or {_only_positive(name)}"
        )


def require_numbers(metric: object, data: Dataset) -> None:
    """Refuse more than two classes."""
    if not data.kind.predicts_one_number:
        raise DataError(
            f"The response {data.roles.response!r} holds {len(data.classes):,} labels "
            f"({list_some(data.classes)}), which {metric} cannot score. Convert it to numbers or, "
            "for classes, use log_loss, brier or error."
        )


def require_classes(metric: object, family: Family, data: Dataset) -> None:
    """Refuse a response that is neither classes nor a share of events."""
    if not (data.classes or family.name == "binomial" or np.isin(data.response, (0, 1)).all()):
        remedy = "Use r2 or the deviance; for two codes or a share of events, --family binomial."
        if for_codes := remedy_for_codes(data):
            remedy = f"{for_codes} For counts, use r2 or the deviance."
        raise DataError(
            f"{metric} is for classes, and the response {data.roles.response!r} holds numbers "
            f"({list_some(np.unique(data.response[:1_000]).tolist())}). {remedy}"
        )


def require_two_outcomes(what: str, family: Family, data: Dataset) -> None:
    """Refuse a response that is not an event, or a share of events."""
    require_classes(what, family, data)
    if not data.kind.predicts_one_number:
        raise DataError(
            f"{what} needs two classes, and {data.roles.response!r} holds {len(data.classes):,} "
            f"({list_some(data.classes)}), of which the likeliest is predicted. Remove it."
        )


def require_scorable(metric: object, family: Family, data: Dataset) -> None:
    """Refuse a response outside the range of ``family``, which a metric needs but no model has."""
    if (outside := ~family.allows(data.response)).any():
        raise DataError(
            f"{metric} scores only a response that is {family.response_range}, and "
            f"{data.roles.response!r} is not in "
            f"{describe_rows(data.features.rows[outside], data.totals[outside])}. Correct those "
            "values, or use another loss or metric, such as mse."
        )


def require_not_negative(metric: object, data: Dataset) -> None:
    """Refuse a negative response, for a metric of shares of its total."""
    require_scorable(metric, Family("poisson"), data)


def _only_positive(name: str) -> str:
    return f"keep only the others with --where '{quote_name(name)} > 0'."


def exposure_power(logs: Vector, exposure: Vector) -> tuple[float, float] | None:
    """Return limits for the power of the exposure that a column grows with, given its logs.

    That is about 1 for a total and 0 for a rate. Returns None if the exposure hardly varies.
    """
    sampled = slice(None, None, len(logs) // _MOST_ROWS + 1)
    known = np.isfinite(logs[sampled])
    x, y = np.log(exposure[sampled][known]), logs[sampled][known]
    if len(x) < _FEWEST_ROWS or x.std() < _LEAST_LOG_SPREAD:
        return None
    x, y = x - x.mean(), y - y.mean()
    power = x @ y / (x @ x)
    margin = (
        _MARGIN_SES * np.sqrt(np.square(x * (y - power * x)).sum() / (1 - 2 / len(x))) / (x @ x)
    )
    return float(power - margin), float(power + margin)


def require_offsets_per_unit(offsets: Iterable[Node], data: Dataset) -> None:
    """Refuse an offset to the log rate that holds the exposure, or is divided by it in error."""
    if (exposure := data.features.exposure) is None:
        return
    name = quote_name(str(data.roles.exposure))
    for offset in offsets:
        limits = exposure_power(Evaluator(data.features).finite_numbers(offset), exposure)
        if limits is not None and limits[0] > 0.5:
            raise ModelError(
                f"offset({offset}) grows with the exposure {data.roles.exposure!r}, which it "
                "would count twice. If it is only the log of the exposure, remove it: --exposure "
                f"handles that. If it holds a total, write offset({offset} - log({name}))."
            )
        if limits is not None and limits[1] < -0.5 and data.roles.exposure in columns_in(offset):
            raise ModelError(
                f"offset({offset}) falls as the exposure {data.roles.exposure!r} grows, so it was "
                f"per unit of exposure already. Take {name} out of it."
            )
