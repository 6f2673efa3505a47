"""How a result's intervals were made, the period that they cover, and what to know of them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from outfold.base.errors import Note, counted, list_some
from outfold.data.columns import value_name
from outfold.folds.design import K_FOLDS
from outfold.inference.entries import Entries, design_of, time_of
from outfold.inference.intervals import IntervalMethod, quantile
from outfold.inference.model_error import LossSums, Sampling
from outfold.inference.sums import SplitSums
from outfold.inference.time_order import MOSTLY_BLOCKS, block_statistics
from outfold.metrics.loss import Loss
from outfold.study.scored import ScoredStudy
from outfold.study.study import Study
from outfold.summary.schema import IntervalSummary, ModelSummary, Period
from outfold.summary.wording import Direction, quoted

_OF_RANKING = "Student's t, from each row's influence on its fold"
_MISSING = {
    "interval": "There is no interval for the estimate",
    "diff": "There is no interval for the difference",
    "cv_adjusted": "There is no adjusted estimate",
    "aic": "There is no AIC or BIC",
    "se": "Coefficients lack an interval",
    "jackknife": "Coefficients lack a jackknife standard error",
}
"""How a note begins, by the key of the value that is null."""
_DETAILS = ("cv_adjusted", "aic", "se", "jackknife")  # Their absence changes no decision.
_FEW_SPLITS = 4  # Fewer folds or blocks leave a t interval at most two degrees of freedom.
_DISAGREEMENT_P = 0.01  # Strict, since the test takes every period to be as noisy as the others.


def _block_count(evidence: LossSums) -> int:
    return 0 if evidence.blocks is None else len(evidence.blocks.weights)


def _rests_on_blocks(evidence: LossSums, sampling: Sampling) -> bool:
    return _block_count(evidence) > 1 and sampling.block_share >= MOSTLY_BLOCKS


def describe_intervals(evidence: LossSums, sampling: Sampling, models: int) -> IntervalSummary:
    """Return the methods for so many ``models`` in words, with the number of independent units."""
    method, unit, units = sampling.method.name, sampling.unit, evidence.units[0].count
    published = sampling.corrected_t or sampling.design.overlaps_freely
    title = sampling.method.title
    paired = "corrected t" if published else "paired t, widened for variation between fits"
    if method == "hall" and sampling.loss.within_folds:
        title = _OF_RANKING
    if _rests_on_blocks(evidence, sampling):
        paired, unit, units = title, "block", _block_count(evidence)
    elif sampling.design.follows_time:
        method = "hall"
        paired = title if published and _block_count(evidence) > 1 else "paired t"
        title = _OF_RANKING if sampling.loss.within_folds else IntervalMethod("hall").title
    elif sampling.design.is_single_split and published:
        paired = "paired t"
    if models > 2:
        paired += f", allowing for {models:,} models"
    return IntervalSummary(
        method=method,
        title=title,
        paired_title=paired,
        level=sampling.level,
        unit=unit,
        units=units,
        estimand=estimand(sampling),
    )


def few_splits(evidence: LossSums, sampling: Sampling, *, compared: bool) -> list[Note]:
    """Return a note if an interval rests on so few numbers that it says little."""
    blocks, folds = _block_count(evidence), len(evidence.splits.weights) // sampling.repeats
    by_folds = (
        compared and (sampling.corrected_t or sampling.design.overlaps_freely)
    ) or sampling.method.name in ("corrected_t", "fold_t")
    if blocks == 1:
        message = (
            f"Only one period is scored, so the intervals come from its {sampling.unit}s and leave "
            "out change between periods. To see whether periods agree, score several."
        )
    elif 1 < blocks < _FEW_SPLITS and (by_folds or _rests_on_blocks(evidence, sampling)):
        message = (
            f"The intervals rest on only {counted(blocks, 'block')} of time, so they are very "
            "wide. Score more periods, with a lower min_train or a time column with shorter "
            "periods."
        )
    elif not blocks and not by_folds and compared and folds == 2 and sampling.design == K_FOLDS:
        message = (
            "With only 2 folds, the intervals for differences are made very wide, to be safe. Use "
            "--folds 10."
        )
    elif not blocks and by_folds and 1 < folds < _FEW_SPLITS:
        remedy = "Use --folds 10." if evidence.units[0].count >= 10 else "Use more data."
        message = f"Intervals from the spread of only {folds} folds are very wide. {remedy}"
    else:
        return []
    return [Note(code="few_splits", message=message)]


def dominance_notes(
    study: Study, evidence: Mapping[int, LossSums], sampling: Sampling
) -> list[Note]:
    """Return a note on the best model whose loss rests on a few rows or groups."""
    if not isinstance(sampling.loss, Loss) or sampling.loss.kind == "error":
        return []
    shares = {
        index: sums.units[0].dominant_share(sums.splits.mean)
        for index, sums in evidence.items()
        if not sums.signed and sums.splits.mean > sampling.floor
    }
    if not (flagged := [(index, share) for index, share in shares.items() if share is not None]):
        return []
    index, share = flagged[0]
    row = evidence[index].units[0].largest.row
    labelled = "" if study.index is None else f"; {study.index.describe([row])}"
    name = f"row {row:,} (counting from 0{labelled})"
    if sampling.unit != "row":
        column = study.data.roles.columns()[sampling.unit]
        name = f"{column} {list_some(study.values_at(column, [row]))}"
    others = f", and that of {counted(len(flagged) - 1, 'other model')}" if flagged[1:] else ""
    capping = "" if study.family.name == "binomial" else ", or cap the response"
    message = (
        f"A few {sampling.unit}s dominate its error{others}: {name} alone accounts for {share:.0%} "
        "of it. When losses are this uneven, any interval can be too narrow. Check the "
        f"{sampling.unit}s with the largest losses{capping}."
    )
    return [Note(code="dominated_loss", message=message, model=study.candidates[index].name)]


def reason_notes(models: Iterable[ModelSummary], keys: Collection[str] = _MISSING) -> list[Note]:
    """Return a note for each distinct reason why a value is null."""
    names: dict[tuple[str, str], list[str]] = {}
    for model in models:
        for key, reason in model["reasons"].items():
            if key in keys:
                names.setdefault((key, reason), []).append(model["name"])
    notes = []
    for (key, reason), affected in names.items():
        others = (
            f", here and for {counted(len(affected) - 1, 'other model')}" if affected[1:] else ""
        )
        missing = _MISSING.get(key, f"There is no {key}")
        note = Note(code=f"no_{key}", message=f"{missing}{others}: {reason}.", model=affected[0])
        if key in _DETAILS:
            note["detail"] = True
        notes.append(note)
    return notes


@dataclass(frozen=True)
class _Ends:
    """The earliest and the latest scored time, each with a row of the input that has it."""

    first: tuple[float, int]
    last: tuple[float, int]

    def __add__(self, other: "_Ends") -> "_Ends":
        return _Ends(min(self.first, other.first), max(self.last, other.last))


def scored_period(scored: ScoredStudy) -> Period | None:
    """Return the period, as the data spells its times; None unless the folds follow time."""
    study, folds = scored.study, scored.study.folds
    if not design_of(folds, study.data).follows_time:
        return None
    if folds.spans is not None:
        return Period(first=folds.spans[0][0], last=folds.spans[-1][1])
    ends: _Ends = scored.reader.reduce((), _ends)
    rows = [ends.first[1], ends.last[1]]
    if (time := study.data.roles.time) is None:
        return Period(first=f"row {rows[0]:,}", last=f"row {rows[1]:,}")
    first, last = map(value_name, study.values_at(time, rows))
    return Period(first=first, last=last)


def _ends(entries: Entries) -> _Ends | None:
    if not len(held_out := entries.folds.entry_rows):
        return None
    times, rows = time_of(entries.data)[held_out], entries.data.features.rows[held_out]
    first, last = (
        (float(times[entry]), int(rows[entry])) for entry in (times.argmin(), times.argmax())
    )
    return _Ends(first, last)


def period_notes(scored: ScoredStudy) -> list[Note]:
    """Return a note if the leading comparison differs between periods, and some do not show it.

    An interval that rests on blocks of time has allowed for that. One that rests on rows has not.
    """
    times, reference, study = scored.times, scored.baseline, scored.study
    measured, time_column = scored.measured(study.setting.loss), study.data.roles.time
    if times is None or time_column is None or not 0 < times.block_share < MOSTLY_BLOCKS:
        return []
    if measured.sampling is None or reference not in scored.ranked or len(scored.ranked) < 2:
        return []
    rival = next(index for index in scored.ranked if index != reference)
    units = measured.units(reference)[rival].paired
    if not units or not units[0].variance > 0:
        return []
    leader, follower = (index for index in scored.ranked if index in (reference, rival))
    sums = measured.blocks([leader, follower], times.block_starts)
    gaps = SplitSums(sums[leader].weights, sums[follower].totals - sums[leader].totals)
    leads, p_value = block_statistics(gaps, units[0])
    if not (p_value < _DISAGREEMENT_P and np.nanmin(leads) < quantile(measured.sampling.level)):
        return []

    def period(block: int) -> str:
        positions = times.blocks[block]
        rows = times.rows[[positions[0], positions[-1]]].tolist()
        return " to ".join(dict.fromkeys(map(value_name, study.values_at(time_column, rows))))

    names = [candidate.name for candidate in study.candidates]
    message = (
        f"The periods disagree by more than chance: {quoted([names[leader]], names)} leads "
        f"{quoted([names[follower]], names)} in {period(int(np.nanargmax(leads)))}, but "
        f"{'trails it' if np.nanmin(leads) < 0 else 'not clearly'} in "
        f"{period(int(np.nanargmin(leads)))}. The verdict is for all the periods together. Look "
        "for what changed before you rely on it."
    )
    return [Note(code="periods_disagree", message=message)]


def estimand(sampling: Sampling) -> str:
    """Return a sentence on what the cross-validated error estimates."""
    new = f"new {'groups' if sampling.unit == 'group' else 'rows'}"
    noun = Direction.of_metric(sampling.loss).noun
    if sampling.design.follows_time:
        return (
            f"The CV {noun} and its interval describe the periods that were scored, each forecast "
            "by a model trained on earlier ones. No interval covers later periods."
        )
    if sampling.design.is_single_split:
        return (
            f"The CV {noun} estimates the {noun} on {new} of the model that was fitted to the "
            "training rows. The final model, fitted to all rows, is usually a little better."
        )
    return (
        f"The CV {noun} estimates the {noun} on {new}, averaged over training sets like this one. "
        f"Its interval is also meant to cover the {noun} of the final model, fitted to all these "
        "rows."
    )
