"""Checks of a study's response that several kinds of model share."""

from outfold.data.dataset import Dataset
from outfold.data.names import quote_name
from outfold.data.prepare import describe_rows
from outfold.errors import DataError, list_some
from outfold.solvers.families import Family
from outfold.terms.formula import Formula


def require_in_range(family: Family, data: Dataset) -> None:
    """Refuse a response that the family does not allow."""
    name = data.roles.response
    if len(data.classes) > 2:
        raise DataError(
            f"The response {name!r} has {len(data.classes):,} classes ({list_some(data.classes)}), "
            f"which the {family} family cannot model. Use tree, forest, boost, knn or a classifier"
            "; if it holds numbers, convert it."
        )
    if (outside := ~family.allows(data.response)).any():
        remedy = "Correct those values, or choose another family."
        if family.name == "binomial":
            remedy = "For counts out of several trials, name the trials with --exposure."
            if data.roles.exposure:
                remedy = f"{data.roles.exposure!r} must count the trials, and be no smaller."
        elif (data.response[outside] == 0).all():
            remedy = f"Use --family tweedie, or {_only_positive(name)}"
        raise DataError(
            f"For the {family} family, the response {name!r} must be {family.response_range}"
            f"{' per trial' if family.name == 'binomial' and data.roles.exposure else ''}, and is "
            f"not in {describe_rows(data.features.rows[outside], data.totals[outside])}. {remedy}"
        )


def require_modelled(formula: Formula, family: Family, data: Dataset) -> None:
    """Refuse a response that the formula's left side, or else the family, does not allow."""
    if not formula.log_response:
        require_in_range(family, data)
    elif data.classes:
        raise DataError(
            f"log({data.roles.response}) needs numbers, and the response holds the classes "
            f"{list_some(data.classes)}. Remove the log."
        )
    elif (outside := data.response <= 0).any():
        name = data.roles.response
        raise DataError(
            f"log({name}) needs {name!r} above zero, and it is not in "
            f"{describe_rows(data.features.rows[outside], data.totals[outside])}. "
            f"Use a GLM with a log link, or {_only_positive(name)}"
        )


def _only_positive(name: str) -> str:
    return f"keep only the others with --where '{quote_name(name)} > 0'."
