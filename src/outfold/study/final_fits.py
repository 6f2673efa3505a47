"""The rows behind each candidate's final model, and its fit to them.

The folds hold only rows that every model can use. A final model does not depend on its rivals, so
it gets back the rows that their gaps cost. Under a sliding window it keeps the latest window, since
that is the model that was scored. Usually neither applies, and the study's own fit serves.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

from outfold.base.errors import FitError, Note, OutfoldError, counted, list_some
from outfold.base.reasons import Failed, Unavailable
from outfold.base.threads import caught_warnings, one_blas_thread
from outfold.engine.fitted import AFTER_CHOICE, Fitted
from outfold.engine.learner import SplitFit, Splits, columns_of, needs_rows
from outfold.engine.run import fit_or_refit
from outfold.solvers.solution import Covariance
from outfold.study.settle import missing_rule, required_columns
from outfold.study.study import Study

_MOST_SIZES_LISTED = 4  # More would not fit in a note of a few lines.


def final_study(study: Study, names: Sequence[str]) -> Study:
    """Return the study whose rows are those of the final models of some candidates.

    They must need the same rows. It is the very ``study`` if they need the rows that it has.
    """
    candidates = [study.candidates[study.place_of(name)] for name in names]
    required = required_columns([candidate.learner for candidate in candidates], study.options)
    if _columns_that_cost_rows(study) - required:
        alone = study.of_models(
            {candidate.name: candidate.variant.model for candidate in candidates}
        )
        if alone.rows.size > study.rows.size:
            study = alone
    window = study.scheme.latest_window(study.data)
    return study if window is None else study.narrowed(window)


def _columns_that_cost_rows(study: Study) -> set[str]:
    return study.dropped.missing_by_column.keys() - study.data.roles.outcomes


@one_blas_thread()
def fit_to_rows(study: Study, position: int) -> Fitted:
    """Return a candidate's fit to all the rows of a study."""
    learner = study.candidates[position].learner
    if study.rows.can_refit:
        return learner.fit(study.data.select(columns_of([learner])), study.setting)
    (outcome,) = fit_or_refit([learner], Splits.of_all(study.rows, study.setting))
    if not isinstance(outcome, SplitFit):
        raise FitError(needs_rows(outcome))
    return outcome.fits[0]


class FinalFits:
    """A finished study's final fits, each made when it is first wanted.

    ``whole_fit`` gives a candidate's fit to all the study's rows, if that was kept as data.
    """

    def __init__(self, study: Study, whole_fit: Callable[[int], Fitted | None]) -> None:
        self._study, self._whole_fit = study, whole_fit
        self._fits: dict[int, Fitted | Failed] = {}
        self._covariances: dict[int, list[Covariance | Unavailable]] = {}

    @cached_property
    def _studies(self) -> dict[str, Study | Failed]:
        """By candidate, the study of its final rows, or why it cannot use them."""
        study, gappy = self._study, _columns_that_cost_rows(self._study)
        needing_the_same: dict[Hashable, list[str]] = defaultdict(list)
        for candidate in study.candidates:
            alone = [candidate.learner]
            required = frozenset(gappy & required_columns(alone, study.options))
            needing_the_same[missing_rule(alone, study.options), required].append(candidate.name)
        studies: dict[str, Study | Failed] = {}
        for names in needing_the_same.values():
            try:
                studies |= dict.fromkeys(names, final_study(study, names))
            except OutfoldError as error:
                studies |= dict.fromkeys(names, Failed(str(error)))
        return studies

    def has_other_rows(self, index: int) -> bool:
        """Return whether a candidate's final rows are not the study's."""
        return self._studies[self._study.candidates[index].name] is not self._study

    def study_of(self, index: int) -> Study:
        """Return the study whose rows are those of a candidate's final model."""
        name = self._study.candidates[index].name
        if isinstance(final := self._studies[name], Failed):
            raise FitError(f"{name!r} could not be fitted to all rows. {final.reason}")
        return final

    def row_count(self, index: int) -> int | None:
        """Return the number of a candidate's final rows, if not the study's; 0 if unusable."""
        final = self._studies[self._study.candidates[index].name]
        if isinstance(final, Failed):
            return 0
        return None if final is self._study else final.rows.size

    def fit(self, index: int) -> Fitted | None:
        """Return a candidate's final fit, if it is data and could be made."""
        outcome = self._outcome(index)
        return None if isinstance(outcome, Failed) else outcome

    def covariances(self, index: int) -> list[Covariance | Unavailable]:
        """Return the covariance of each part of a final fit, or why it has none."""
        if index not in self._covariances:
            fit = self.fit(index)
            self._covariances[index] = (
                [AFTER_CHOICE] if fit is None else fit.covariances(self.study_of(index).rows)
            )
        return self._covariances[index]

    def failure(self, index: int) -> str | None:
        """Return why a model that is data could be fitted to the study's rows, but not its own."""
        outcome = self._outcome(index)
        return outcome.reason if isinstance(outcome, Failed) else None

    def _outcome(self, index: int) -> Fitted | Failed | None:
        whole = self._whole_fit(index)
        if whole is None or not self.has_other_rows(index):
            return whole
        if index not in self._fits:
            name = self._study.candidates[index].name
            try:
                final = self.study_of(index)
                with caught_warnings():  # Those of its other fits are among the study's notes.
                    self._fits[index] = fit_to_rows(final, final.place_of(name))
            except OutfoldError as error:
                self._fits[index] = Failed(str(error))
        return self._fits[index]

    def notes(self) -> list[Note]:
        """Return notes on the models whose final rows are not the study's."""
        failures = [
            Note(code="final_rows", message=f"It has no final model. {final.reason}", model=name)
            for name, final in self._studies.items()
            if isinstance(final, Failed)
        ]
        return self._size_notes() + failures

    def _size_notes(self) -> list[Note]:
        study, names_by_count = self._study, defaultdict[int, list[str]](list)
        for index, candidate in enumerate(study.candidates):
            if count := self.row_count(index):
                names_by_count[count].append(candidate.name)
        if not names_by_count:
            return []
        sizes = "; ".join(
            f"{counted(count, 'row')} for {list_some(names)}"
            for count, names in list(names_by_count.items())[:_MOST_SIZES_LISTED]
        )
        rows = "every row that it can use, including rows that other models cannot"
        if study.scheme.latest_window(study.data) is not None:
            rows = "the latest window, as the folds' models were"
        message = (
            f"Each final model is fitted to {rows}: {sizes}. Coefficients, effects, rating tables "
            "and new predictions come from it."
        )
        return [Note(code="final_rows", message=message)]
