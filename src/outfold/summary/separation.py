"""Notes on fits that predict a certainty, since some of their training rows are separated."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from outfold.base.arrays import Integers, RowIndex
from outfold.base.errors import Note, counted, list_some, shorten
from outfold.data.columns import Factor, compact_codes
from outfold.engine.fitted import Remark
from outfold.engine.outcome import OutOfFold
from outfold.engine.predicting import forecast_of, values_at
from outfold.study.scored import ScoredStudy
from outfold.study.study import Study
from outfold.terms.nodes import columns_in

Columns: TypeAlias = tuple[str, ...]


@dataclass
class _Cause:
    """Why some predictions were certain, with the fits' ``remarks`` that share that cause.

    ``levels_of`` names the columns of a term, some of whose levels had only one outcome in
    training. It is empty if all the training rows had one outcome. It is None if no level accounts
    for it, and the predictors draw a line between the outcomes.
    """

    levels_of: Columns | None
    remarks: list[Remark] = field(default_factory=list)

    @property
    def rows(self) -> Integers:
        """The input rows that got a certain prediction."""
        return np.unique(np.concatenate([remark.rows for remark in self.remarks]))

    def describe(self, study: Study, rows: Integers | None = None) -> str:
        """Return the cause as a clause. It lists the levels of ``rows``, or else of all."""
        is_binomial = study.family.name == "binomial"
        if self.levels_of is None:
            named = dict.fromkeys(name for remark in self.remarks for name in remark.columns)
            edge = "events" if is_binomial else "zeros"
            by = f" ({list_some(named, 12)})" if named else ""
            return (
                f"The predictors{by} perfectly separate the {edge} from the other outcomes in some "
                "or all training rows"
            )
        lacked = "no events, or only events," if is_binomial else "only zeros"
        if not self.levels_of:
            return f"Training rows had {lacked} throughout"
        values = sorted({value for remark in self.remarks for value in remark.values}, key=str)
        if rows is not None:
            values = list(values_at(study.data.features, self.levels_of, rows))
        return f"Training rows had {lacked} for {describe_levels(self.levels_of, values)}"

    def remedy(self, study: Study) -> str:
        """Return what to do about it."""
        # Early folds in time may span too few periods to tune a penalty.
        ridge = "ridge(..., penalty=0.001)" if study.setting.inner.needs_time else "ridge()"
        if self.levels_of is None:
            return f"Leave out any predictor that follows from the outcome, or use {ridge}."
        if not self.levels_of:
            return "It needs more rows, or other folds."
        columns = study.data.features.columns
        if all(isinstance(columns.get(name), Factor) for name in self.levels_of):
            return "Use credibility(), band() or a penalty."
        return f"Use a penalty, such as {ridge}."


def describe_levels(columns: Columns, values: Iterable[tuple[Any, ...]]) -> str:
    """Return some columns, with the combinations of values that they hold."""
    shown = (cell[0] if len(cell) == 1 else ":".join(map(str, cell)) for cell in values)
    return f"{shorten(':'.join(columns))} = {list_some(shown)}"


def separation_notes(scored: ScoredStudy, index: int) -> list[Note]:
    """Return a note for each cause of certain predictions, in the folds or by the final model."""
    study, messages = scored.study, []
    limit = "0 or 1" if study.family.name == "binomial" else "0"
    of_final = {cause.levels_of: cause for cause in _final_causes(scored, index)}
    for cause in _fold_causes(study, index, scored.outcomes[index]):
        rows = counted(len(cause.rows), "held-out row")
        effect = f"so the prediction for {rows} was exactly {limit}."
        if of_final.pop(cause.levels_of, None):
            effect += f" The final model, too, predicts exactly {limit} for some new rows."
        messages.append(f"{cause.describe(study)}, {effect} {cause.remedy(study)}")
    for cause in of_final.values():
        messages.append(
            f"{cause.describe(study)}, so the final model predicts exactly {limit} for any such "
            f"new row, on the evidence of {counted(len(cause.rows), 'row')}. {cause.remedy(study)}"
        )
    model = study.candidates[index].name
    return [Note(code="separation", message=message, model=model) for message in messages]


def why_certain(study: Study, index: int, outcome: OutOfFold, rows: Integers) -> str:
    """Return why some held-out rows got a certain prediction, and the remedy; else nothing."""
    causes, remedies = [], []
    for cause in _fold_causes(study, index, outcome):
        if cause.levels_of != () and len(shared := np.intersect1d(cause.rows, rows)):
            causes.append(f"{cause.describe(study, shared)}.")
            remedies.append(cause.remedy(study))
    return " ".join([*causes, *dict.fromkeys(remedies)])


def _fold_causes(study: Study, index: int, outcome: OutOfFold) -> list[_Cause]:
    """Return why the folds' fits were certain of some held-out rows."""
    return _causes(
        study,
        index,
        (
            (remark, study.folds.train(split))
            for split, fit in outcome.fits.items()
            for remark in fit.remarks
            if remark.code == "separation"
        ),
    )


def _final_causes(scored: ScoredStudy, index: int) -> list[_Cause]:
    """Return why the final model is certain of some of its own rows, if it is."""
    whole = scored.whole_fit(index)
    # More rows seldom separate where fewer do not, so most models need no further work.
    if whole is None or not whole.may_be_certain or not scored.study.rows.keeps_predictions:
        return []
    if (fit := scored.final_fits.fit(index)) is None:
        return []
    final = scored.final_fits.study_of(index)
    remarks = forecast_of(fit, final.data, final.setting)[1]
    separations = [(remark, slice(None)) for remark in remarks if remark.code == "separation"]
    return _causes(final, final.place_of(scored.study.candidates[index].name), separations)


def _causes(study: Study, index: int, remarks: Iterable[tuple[Remark, RowIndex]]) -> list[_Cause]:
    """Return the causes of some remarks, each of which comes with its fit's training rows."""
    if not (remarks := list(remarks)):
        return []
    data, columns = study.data, study.data.features.columns
    terms = {
        frozenset(name for variable in term for name in columns_in(variable))
        for formula in study.learners[index].formulas
        for term in ((), *formula.terms)
    }

    @cache
    def levels_in(names: Sequence[str]) -> Integers:
        levels: Integers = np.zeros(len(data), dtype=np.intp)
        for name in names:
            column = columns[name]
            values = column.codes if isinstance(column, Factor) else column
            codes = np.unique(values, return_inverse=True)[1]
            levels = compact_codes((levels * len(data) + codes).astype(np.float64))
        return levels

    def has_one_outcome_a_level(remark: Remark, train: RowIndex) -> bool:
        if not study.rows.keeps_predictions:  # On partitions, only such levels are found.
            return True
        if frozenset(remark.columns) not in terms or not columns.keys() >= set(remark.columns):
            return False
        levels = levels_in(remark.columns)
        lowest, highest = np.full(len(data), np.inf), np.full(len(data), -np.inf)
        np.minimum.at(lowest, levels[train], data.response[train])
        np.maximum.at(highest, levels[train], data.response[train])
        remarked = levels[np.isin(data.features.rows, remark.rows)]
        is_measurement = 2 * levels.max() > len(data) and not all(
            isinstance(columns[name], Factor) for name in remark.columns
        )
        return not is_measurement and bool((lowest == highest)[remarked].all())

    by_cause: dict[Columns | None, list[Remark]] = defaultdict(list)
    for remark, train in remarks:
        by_cause[remark.columns if has_one_outcome_a_level(remark, train) else None].append(remark)
    return [_Cause(levels_of, by_cause[levels_of]) for levels_of in sorted(by_cause, key=str)]
