"""The additive model that finds its own form."""

from dataclasses import KW_ONLY, dataclass

from outfold.base.errors import ModelError, list_some, shorten
from outfold.data.prepare import missing_flag
from outfold.engine.learner import Learner
from outfold.learners.gam.learner import GamLearner
from outfold.learners.selection.learned_terms import with_learned_terms
from outfold.models.context import Context
from outfold.models.model import FormulaModel, Sweep
from outfold.options.checks import texts, whole_number
from outfold.terms.formula import term_label
from outfold.terms.nodes import Name, columns_in

_MOST_PAIRS = 100  # Each is a table to read, and a pass over the rows in every round.


@dataclass(eq=False, repr=False)
class GAM(FormulaModel):
    """A sum of curves, shrunken levels and a few pairs, all chosen from the training rows.

    Args:
        formula: The response and predictors, such as ``"y ~ x + z"``. By default, all columns.
            A term that is written out, such as ``s(long, lat)``, stays as written.
        pairs: The most interactions of two predictors.
        increasing: The numbers with which the prediction may only rise. They join no pair.
        decreasing: Those with which it may only fall.
        family: The response's distribution, such as ``"poisson"``. By default, the study's.
    """

    word = "gam"

    pairs: int | Sweep | set[int] = 10
    increasing: str | list[str] | tuple[str, ...] | Sweep = ()
    decreasing: str | list[str] | tuple[str, ...] | Sweep = ()
    _: KW_ONLY
    family: str | None = None

    def build(self, context: Context) -> Learner:
        formula = context.formula(self.node)
        if not formula.intercept:
            raise ModelError("gam() always has an intercept. Remove the 0 or the - 1.")
        flags = {(Name(missing_flag(name)),): name for name in context.incomplete}
        typed = [term for term in formula.terms if term not in flags]
        listed = [term[0].name for term in typed if len(term) == 1 and isinstance(term[0], Name)]
        # A curve has its own effect for gaps, so only the written terms' columns need flags.
        readers = {
            name: term_label(term)
            for term in typed
            if len(term) > 1 or not isinstance(term[0], Name)
            for variable in term
            for name in columns_in(variable)
        }
        needed = (term for term in formula.terms if term not in flags or flags[term] in readers)
        formula = formula.with_terms(needed)
        directions = self._directions(listed, context)
        if clashes := [name for name in directions if name in readers]:
            raise ModelError(
                f"{clashes[0]!r} cannot be kept monotone while it is also in "
                f"{readers[clashes[0]]}. Remove that term."
            )
        objective = context.linear_objective(formula, self.family)
        pairs = whole_number(self.pairs, "pairs", 0, _MOST_PAIRS)
        learner = GamLearner(formula, objective, frozenset(listed), pairs, directions)
        return with_learned_terms(learner, objective)

    def _directions(self, listed: list[str], context: Context) -> dict[str, int]:
        """Return 1 for each column that is named as increasing, and -1 for each as decreasing."""
        directions = dict[str, int]()
        for option, sign in (("increasing", 1), ("decreasing", -1)):
            for text in map(str, texts(getattr(self, option) or (), option)):
                if (name := context.names.find(text)) is None or name not in listed:
                    raise ModelError(
                        f"{option} names {shorten(text)!r}, which is not a predictor that the "
                        f"formula lists. Name one of {list_some(listed, 12)}."
                    )
                if directions.setdefault(name, sign) != sign:
                    raise ModelError(
                        f"{name!r} is named as both increasing and decreasing. Remove one."
                    )
        return directions
