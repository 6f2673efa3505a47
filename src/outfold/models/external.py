"""The user's own estimator or function, as a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, cast, get_args

from outfold.base.errors import ModelError, shorten
from outfold.engine.learner import Learner
from outfold.learners.external.estimator import EstimatorLearner, FunctionLearner, role_parameters
from outfold.learners.external.input_choice import GapFinder, InputChooser, InputTags
from outfold.learners.external.inputs import Encoding
from outfold.learners.external.parts import (
    exact_copy,
    is_classifier,
    unfitted_copy,
    will_offer,
)
from outfold.learners.external.refusals import find_kept_fit
from outfold.learners.selection.learned_terms import with_learned_terms
from outfold.models.context import Context
from outfold.models.model import ALL_COLUMNS, FormulaModel, OpenModel, spell
from outfold.options.checks import one_of, yes_or_no
from outfold.terms.nodes import Dot, Node, Prefix

_NO_FORMULA = Prefix((Dot(),), "~")


@dataclass(eq=False, repr=False, init=False)
class Estimator(OpenModel):
    """Any scikit-learn-compatible estimator or pipeline, on the formula's columns.

    Args:
        estimator: An object with ``fit`` and ``predict``. Each fold fits a fresh copy.
        formula: The response and terms, such as ``"y ~ x + z"``. By default, all columns.
        encode: ``"onehot"``, ``"ordinal"`` or ``"raw"`` (a frame, with factors as they are). By
            default, only what the estimator cannot take is encoded.
        pretrained: States that a frozen or fitted part never saw these rows.
        params: The estimator's own parameters, which may be sweeps.
    """

    word = "Estimator"

    estimator: Any = field(init=False)
    encode: Encoding | None = None
    pretrained: bool = False

    def __init__(
        self,
        estimator: Any,
        formula: str = ALL_COLUMNS,
        *,
        encode: Encoding | None = None,
        pretrained: bool = False,
        **params: Any,
    ) -> None:
        is_complete = hasattr(estimator, "fit") and will_offer(estimator, "predict")
        if isinstance(estimator, type) or not is_complete:
            raise ModelError(
                f"{shorten(spell(estimator))} is not an estimator. Pass an object with fit and "
                "predict, such as Ridge(), or a formula."
            )
        self.estimator, self.formula, self.options = estimator, formula, params
        self.encode, self.pretrained = encode, pretrained

    def arguments(self) -> list[str]:
        return [spell(self.estimator), *super().arguments()]

    def detached(self) -> Self:
        duplicate = super().detached()
        duplicate.estimator = exact_copy(self.estimator)
        return duplicate

    def named_family(self) -> Any:
        return "binomial" if self.classifies() else None

    def classifies(self) -> bool:
        return is_classifier(self.estimator)

    def build(self, context: Context) -> Learner:
        template, keeps_fit = self._template()
        formula = context.formula(self.node, keeps_gaps=True, takes_stored=True)
        columns = [variable.label for variable in formula.variables]
        finder = GapFinder(columns, context.style, context.has_gaps)
        keeps_gaps = context.keeps_gaps and finder.are_handled(template)
        formula = context.formula(self.node, keeps_gaps=keeps_gaps, takes_stored=True)
        chooser = _input_chooser(self.encode, InputTags.of(template), self.node, context)
        learner = EstimatorLearner(
            formula, keeps_gaps, template, chooser, context.labels, keeps_fit
        )
        return with_learned_terms(learner, context.objective(formula))

    def _template(self) -> tuple[Any, bool]:
        """Return the estimator that each fold copies, and whether it brings an earlier fit."""
        pretrained = yes_or_no(self.pretrained, "pretrained")
        template = _with_params(unfitted_copy(self.estimator), self.options)
        if (kept := find_kept_fit(template)) is None:
            return template, False
        if not pretrained:
            raise ModelError(
                f"{type(self.estimator).__name__} brings {kept} into every fold. If that was "
                "fitted to these rows, its error would be far too low. Pass it unfitted or, if it "
                "never saw them, state so with of.Estimator(..., pretrained=True)."
            )
        return _with_params(exact_copy(self.estimator), self.options), True


@dataclass(eq=False, repr=False, init=False)
class Function(FormulaModel):
    """A function that fits, as a model.

    Args:
        fit: Called as ``fit(X, y)``, it returns a function of new ``X``. It may also name
            ``weight``, ``group`` and ``time``.
        formula: The response and terms, such as ``"y ~ x + z"``. By default, all columns.
        encode: ``"raw"`` makes ``X`` the kind of table that was passed in, and ``"onehot"`` a
            numeric matrix.
    """

    word = "Function"

    function: Callable[..., Any] = field(init=False)
    """The argument ``fit``, whose name scikit-learn's method has taken."""
    encode: Encoding = "raw"

    def __init__(
        self, fit: Callable[..., Any], formula: str = ALL_COLUMNS, *, encode: Encoding = "raw"
    ) -> None:
        self.function, self.formula, self.encode = fit, formula, encode

    def arguments(self) -> list[str]:
        return [spell(self.function), *super().arguments()]

    def build(self, context: Context) -> Learner:
        formula = context.formula(self.node, takes_stored=True)
        needs = InputTags("texts" if context.is_texts else "table")
        chooser = _input_chooser(self.encode, needs, self.node, context)
        columns, role_values = context.roles.columns(), {}
        for role in role_parameters(self.function).keys() & {"group", "time"} & columns.keys():
            role_values[role] = context.table.column(columns[role]).to_numpy()
        learner = FunctionLearner(formula, False, self.function, chooser, role_values)
        return with_learned_terms(learner, context.objective(formula))


def _with_params(estimator: Any, params: Mapping[str, Any]) -> Any:
    if not params:
        return estimator
    estimator = exact_copy(estimator)
    try:
        estimator.set_params(**{name: unfitted_copy(value) for name, value in params.items()})
    except (ValueError, TypeError, AttributeError) as error:
        raise ModelError(str(error)) from None
    return estimator


def _input_chooser(encode: Any, needs: InputTags, node: Node, context: Context) -> InputChooser:
    encoding = None
    if encode is not None:
        encoding = cast(Encoding, one_of(encode, "encode", get_args(Encoding)))
    as_given = context.has_x_and_y and node == _NO_FORMULA
    rows = context.table.frame.height
    return InputChooser(encoding, needs, context.style, rows, as_given, context.stored)
