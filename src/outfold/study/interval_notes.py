"""How a result's intervals were made, and what to know before relying on them."""

from collections.abc import Collection, Iterable, Mapping

from outfold.errors import counted, list_some
from outfold.stats.evidence import Evidence, Sampling
from outfold.stats.loss import Loss
from outfold.stats.methods import Method
from outfold.stats.periods import MOSTLY_BLOCKS
from outfold.study.plan import Study
from outfold.study.schema import IntervalSummary, ModelSummary, Note
from outfold.study.verdict import estimand

_OF_RANKING = "t on the influences within folds"
_MISSING = {
    "interval": "There is no interval for the estimate",
    "diff": "There is no interval for the difference",
    "cv_adjusted": "There is no adjusted estimate",
    "aic": "There is no AIC or BIC",
    "se": "Coefficients lack an interval",
    "jackknife": "Coefficients lack a jackknife error",
}


def _block_count(evidence: Evidence) -> int:
    return 0 if evidence.blocks is None else len(evidence.blocks.weights)


def _rests_on_blocks(evidence: Evidence, sampling: Sampling) -> bool:
    return _block_count(evidence) > 1 and sampling.block_share >= MOSTLY_BLOCKS


def describe_intervals(evidence: Evidence, sampling: Sampling, models: int) -> IntervalSummary:
    """Return the methods for so many ``models`` in words, with the number of independent units."""
    method, unit, units = sampling.method.name, sampling.unit, evidence.units[0].count
    published = sampling.corrected_t or sampling.design == "splits"
    title = sampling.method.title
    paired = "corrected t" if published else "paired t, with the fits' instability"
    if method == "hall" and sampling.loss.within_folds:
        title = _OF_RANKING
    if _rests_on_blocks(evidence, sampling):
        paired, unit, units = title, "block", _block_count(evidence)
    elif sampling.design == "ordered":
        method = "hall"
        paired = title if published and _block_count(evidence) > 1 else "paired t"
        title = _OF_RANKING if sampling.loss.within_folds else Method("hall").title
    elif sampling.design == "holdout" and published:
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


def few_splits(evidence: Evidence, sampling: Sampling, *, compared: bool) -> list[Note]:
    """Return a note if an interval rests on so few numbers that it says little."""
    blocks, folds = _block_count(evidence), len(evidence.splits.weights) // sampling.repeats
    by_folds = (
        compared and (sampling.corrected_t or sampling.design == "splits")
    ) or sampling.method.name in ("corrected_t", "fold_t")
    if blocks == 1:
        message = (
            f"Only one period is scored, so the intervals come from its {sampling.unit}s and leave "
            "out change between periods. To see whether periods agree, score several."
        )
    elif 1 < blocks < 4 and (by_folds or _rests_on_blocks(evidence, sampling)):
        message = (
            f"The intervals rest on only {counted(blocks, 'block')} of time, so they are very wide."
            " Score more periods, with a lower min_train or a finer time."
        )
    elif not blocks and not by_folds and compared and folds == 2 and sampling.design == "kfold":
        message = (
            "With only 2 folds, differences get the widest interval that they might need. Use "
            "--folds 10."
        )
    elif not blocks and by_folds and 1 < folds < 4:
        remedy = "Use --folds 10." if evidence.units[0].count >= 10 else "Use more data."
        message = f"Intervals from the spread of only {folds} folds are very wide. {remedy}"
    else:
        return []
    return [Note(code="few_splits", message=message)]


def dominance_notes(
    study: Study, evidence: Mapping[int, Evidence], sampling: Sampling
) -> list[Note]:
    """Return a note on the best model whose loss rests on a few rows or groups."""
    if not isinstance(sampling.loss, Loss) or sampling.loss.kind == "error":
        return []
    positive = {
        index: one
        for index, one in evidence.items()
        if not one.signed and one.splits.mean > sampling.floor
    }
    shares = {
        index: one.units[0].dominant_share(one.splits.mean) for index, one in positive.items()
    }
    if not (flagged := [(index, share) for index, share in shares.items() if share is not None]):
        return []
    index, share = flagged[0]
    row = evidence[index].units[0].largest[2]
    name = f"row {row:,} (from 0)"
    if sampling.unit != "row":
        column = study.data.roles.columns()[sampling.unit]
        name = f"{column} {list_some(study.values_at(column, [row]))}"
    others = f", and that of {counted(len(flagged) - 1, 'other model')}" if flagged[1:] else ""
    message = (
        f"A few {sampling.unit}s dominate its error{others}: {name} alone makes {share:.0%} of it. "
        "With tails this heavy any interval can be too narrow. Check the largest "
        f"{sampling.unit}s, or cap the response."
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
        if key in ("cv_adjusted", "aic", "se", "jackknife"):
            note["detail"] = True
        notes.append(note)
    return notes
