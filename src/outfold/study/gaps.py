"""Which missing predictors cost a study its rows."""

from collections.abc import Sequence

from outfold.engine.learner import Learner, columns_of
from outfold.options.study import Options
from outfold.terms.nodes import columns_in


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
