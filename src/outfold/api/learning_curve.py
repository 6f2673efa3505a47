"""``learning_curve``: how the error falls with the training size, and what k folds cost."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import polars as pl

from outfold.base.arrays import Matrix
from outfold.base.errors import FitError, Note, OutfoldError, SplitError, list_some
from outfold.data.frames import FrameKind, export_frame
from outfold.display.blocks import blocks_text
from outfold.options.keywords import StudyKeywords
from outfold.options.signatures import takes_study_keywords
from outfold.report.learning_curve import curve_blocks, draw_curve
from outfold.report.progress import ProgressBar
from outfold.study.plan import plan_study
from outfold.study.running import check_inference, error_per_inverse_size, open_engine, run_thinned
from outfold.study.scored import ScoredStudy
from outfold.study.spec import StudySpec
from outfold.study.study import Study, sampling_of
from outfold.summary.estimates import Estimate, estimates
from outfold.summary.notes import study_notes
from outfold.summary.schema import CurvePoint, CurveSummary, FoldBias, finite

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIZES = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 1.0)
_UNUSED = ("baseline", "metrics", "by", "importance", "predictions", "report", "out")
_MOST_SIZES, _MOST_SPLITS = 100, 200  # Every split is fitted at every size, so they bound the wait.


@dataclass(frozen=True, eq=False)
class LearningCurve:
    """Each model's error by training size. Print it for the tables."""

    summary: CurveSummary
    kind: FrameKind

    def __repr__(self) -> str:
        return blocks_text(curve_blocks(self.summary))

    def _repr_html_(self) -> str:
        from outfold.display.blocks import blocks_html

        return blocks_html(curve_blocks(self.summary))

    @property
    def table(self) -> Any:
        """A frame with a line for each model and size."""
        return self._frame(self.summary["points"])

    @property
    def bias(self) -> Any:
        """A frame of how far 2, 5, 10 and n folds overstate the error of a fit to all rows."""
        return self._frame(self.summary["bias"])

    def _frame(self, lines: Sequence[Any]) -> Any:
        frame = pl.DataFrame(lines, infer_schema_length=None)
        return export_frame(frame.cast({pl.Null: pl.Float64}), self.kind)

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of everything, in values that JSON can hold."""
        return dict(deepcopy(self.summary))

    def plot(self, ax: Any = None) -> "Figure":
        """Draw the held-out and training errors, in a new figure or in ``ax``."""
        return draw_curve(self.summary, ax)


@takes_study_keywords(without=_UNUSED)
def learning_curve(
    models: Any,
    data: Any,
    y: Any = None,
    *,
    sizes: Sequence[float] = SIZES,
    **options: Unpack[StudyKeywords],
) -> LearningCurve:
    """Return the models' errors when each fold trains on only a share of its rows.

    Args:
        models: As for ``cross_validate``, as are ``data``, ``y`` and the options.
        sizes: Shares of each fold's training rows, or of its groups, drawn at random.

    Raises:
        OutfoldError: For bad input, with the fault and its remedy.
    """
    spec = StudySpec(models, data, y, options)
    spec.options.refuse(_UNUSED, "learning_curve")
    shares = _shares(sizes)
    study = plan_study(spec)
    _check_folds(study)
    points, notes, rows, losses = [], study_notes(study), [], []
    names = [candidate.name for candidate in study.candidates]
    with ProgressBar(names, spec.options.progress) as bar, open_engine(study, bar) as engine:
        for share in shares:
            size, held_out = run_thinned(study, engine, share)
            scored = ScoredStudy(study, held_out)
            by_model = estimates(scored.measured(study.setting.loss), compared=False)[0]
            means = np.full(len(names), np.nan)
            for index in range(len(names)):
                points.append(_point(scored, index, share, size, by_model.get(index, Estimate())))
                if index not in scored.ranked:
                    notes.append(_failure_note(scored, index, share))
                if index in scored.scores:
                    means[index] = scored.scores[index].mean
            rows.append(size)
            losses.append(means)
    if all(point["cv"] is None for point in points):
        raise FitError(
            f"No model has a finite {study.setting.loss.title} at any size. {notes[-1]['message']}"
        )
    summary = CurveSummary(
        rows=len(study.data),
        loss_title=study.setting.loss.title,
        higher_is_better=study.setting.loss.higher_is_better,
        level=spec.options.level,
        points=sorted(points, key=lambda point: names.index(point["model"])),
        bias=_fold_bias(study, rows, np.array(losses)),
        notes=notes,
    )
    return LearningCurve(summary, study.kind)


def _shares(sizes: Any) -> list[float]:
    listed = list(sizes) if isinstance(sizes, list | tuple | range | np.ndarray) else [sizes]
    valid = all(isinstance(size, Real) and 0 < float(size) <= 1 for size in listed)
    if not valid or not 2 <= len(set(listed)) <= _MOST_SIZES:
        raise OutfoldError(
            f"sizes must hold from 2 to {_MOST_SIZES} shares of the training rows, above 0 and at "
            f"most 1, not {list_some(listed) or 'nothing'}. Write, say, sizes=[0.25, 0.5, 1]."
        )
    return sorted(set(map(float, listed)))


def _check_folds(study: Study) -> None:
    if study.folds.count > _MOST_SPLITS:
        raise SplitError(
            f"A learning curve refits every split at every size, and the limit is {_MOST_SPLITS} "
            f"splits, not {study.folds.count:,}. Use folds=10: the curve tells what n folds give."
        )
    if study.folds.design.resamples:
        raise SplitError("A learning curve cannot thin resamples. Use folds=10.")
    check_inference(study)
    if (sampling := sampling_of(study, study.setting.loss)) is not None and sampling.method.repeats:
        raise OutfoldError("A learning curve has no nested interval. Leave out interval=.")


def _failure_note(scored: ScoredStudy, index: int, share: float) -> Note:
    failures = scored.outcomes[index].failures.values()
    cause = next(iter(failures), "Its loss was infinite or undefined.")
    measure = "score" if scored.study.setting.loss.higher_is_better else "error"
    message = f"It has no {measure} at a share of {share:g}. {cause}"
    return Note(code="size_failed", message=message, model=scored.study.candidates[index].name)


def _point(
    scored: ScoredStudy, index: int, share: float, rows: float, estimate: Estimate
) -> CurvePoint:
    name, outcome = scored.study.candidates[index].name, scored.outcomes[index]
    loss = scored.study.setting.loss
    train = finite(loss.finish(outcome.fit_losses(loss)[0, :-1].mean()))
    return CurvePoint(
        model=name,
        share=share,
        rows=round(rows),
        cv=estimate.value,
        lower=estimate.lower,
        upper=estimate.upper,
        train=train,
    )


def _fold_bias(study: Study, rows: list[float], losses: Matrix) -> list[FoldBias]:
    """Return how far k folds overstate each error. ``losses`` is (sizes, candidates)."""
    size, finish, biases = len(study.data), study.setting.loss.finish, []
    units = size if study.data.group is None else len(np.unique(study.data.group))
    for candidate, curve in zip(study.candidates, losses.T, strict=True):
        slope = error_per_inverse_size(rows, curve)
        if slope is None or not np.isfinite(curve[-1]) or not study.folds.exhaustive:
            continue
        loss_at_all_rows = max(curve[-1] + slope * (1 / size - 1 / rows[-1]), min(curve[-1], 0))
        for folds in sorted({min(k, units) for k in (2, 5, 10, units)}):
            trained = size * (1 - 1 / folds)
            error = finish(loss_at_all_rows + slope * (1 / trained - 1 / size))
            biases.append(
                FoldBias(
                    model=candidate.name,
                    folds=folds,
                    rows=round(trained),
                    error=finite(error),
                    bias=finite(error - finish(loss_at_all_rows)),
                )
            )
    return biases
