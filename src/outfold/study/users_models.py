"""From the user's own estimator or function to a learner."""

from collections.abc import Callable, Mapping
from typing import Any, cast, get_args

from outfold.errors import ModelError
from outfold.estimators.estimator import EstimatorLearner
from outfold.estimators.feed import Feed
from outfold.estimators.function import FunctionLearner, role_parameters
from outfold.estimators.inputs import Encoding
from outfold.estimators.kept_fits import find_kept_fit
from outfold.estimators.needs import GapFinder, Needs
from outfold.estimators.parts import exact_copy, unfitted_copy
from outfold.options.checks import one_of, yes_or_no
from outfold.study.context import Context
from outfold.terms.nodes import Dot, Node, Prefix

_NO_FORMULA = Prefix((Dot(),), "~")


def estimator_learner(
    estimator: Any, node: Node, settings: Mapping[str, Any], context: Context
) -> EstimatorLearner:
    """Return the learner of an ``Estimator``, refusing one that brings an earlier fit with it."""
    params = dict(settings)
    encode, pretrained = params.pop("encode"), yes_or_no(params.pop("pretrained"), "pretrained")
    template = _with_params(unfitted_copy(estimator), params)
    if (kept := find_kept_fit(template)) is not None:
        if not pretrained:
            raise ModelError(
                f"{type(estimator).__name__} brings {kept} into every fold. If that was fitted to "
                "these rows, its error would be far too low. Pass it unfitted or, if it never saw "
                "them, state so with of.Estimator(..., pretrained=True)."
            )
        template = _with_params(exact_copy(estimator), params)
    formula = context.formula(node, keeps_gaps=True, takes_stored=True)
    columns = [variable.label for variable in formula.variables]
    finder = GapFinder(columns, context.style, context.has_gaps)
    keeps_gaps = context.keeps_gaps and finder.are_handled(template)
    formula = context.formula(node, keeps_gaps=keeps_gaps, takes_stored=True)
    feed = _feed(encode, Needs.of(template), node, context)
    return EstimatorLearner(formula, keeps_gaps, template, feed, context.labels, kept is not None)


def _with_params(estimator: Any, params: Mapping[str, Any]) -> Any:
    if not params:
        return estimator
    estimator = exact_copy(estimator)
    try:
        estimator.set_params(**{name: unfitted_copy(value) for name, value in params.items()})
    except (ValueError, TypeError, AttributeError) as error:
        raise ModelError(str(error)) from None
    return estimator


def function_learner(
    function: Callable[..., Any], node: Node, encode: Any, context: Context
) -> FunctionLearner:
    """Return the learner of a ``Function``."""
    formula = context.formula(node, takes_stored=True)
    feed = _feed(encode, Needs("texts" if context.is_texts else "table"), node, context)
    columns, role_values = context.roles.columns(), {}
    for role in role_parameters(function).keys() & {"group", "time"} & columns.keys():
        role_values[role] = context.table.column(columns[role]).to_numpy()
    return FunctionLearner(formula, False, function, feed, role_values)


def _feed(encode: Any, needs: Needs, node: Node, context: Context) -> Feed:
    encoding = None
    if encode is not None:
        encoding = cast(Encoding, one_of(encode, "encode", get_args(Encoding)))
    as_given = context.has_x_and_y and node == _NO_FORMULA
    rows = context.table.frame.height
    return Feed(encoding, needs, context.style, rows, as_given, context.stored)
