"""Every exhibit, and the steps that make their tables together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Vector
from outfold.base.errors import OutfoldError, shorten, suggest
from outfold.base.threads import map_threads
from outfold.data.dataset import Dataset
from outfold.data.frames import FrameKind
from outfold.data.prepare import missing_flag
from outfold.engine.learner import columns_of
from outfold.folds.folds import Folds
from outfold.metrics.loss import Loss
from outfold.report.exhibits.calibration import CALIBRATION
from outfold.report.exhibits.choices import CHOICES
from outfold.report.exhibits.classification import NET_BENEFIT, PRECISION_RECALL, ROC
from outfold.report.exhibits.comparison import COMPARISON
from outfold.report.exhibits.complexity import COMPLEXITY
from outfold.report.exhibits.confusion import CONFUSION
from outfold.report.exhibits.dislocation import DISLOCATION
from outfold.report.exhibits.effects import EFFECTS_EXHIBIT
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.folds import FOLD_LOSS, FOLDS
from outfold.report.exhibits.importance import IMPORTANCE
from outfold.report.exhibits.kaplan_meier import KAPLAN_MEIER
from outfold.report.exhibits.lift import DOUBLE_LIFT, LIFT, LORENZ
from outfold.report.exhibits.predictors import BY_EXPOSURE, BY_PREDICTOR
from outfold.report.exhibits.relativities import RELATIVITIES
from outfold.report.exhibits.segments import SEGMENTS
from outfold.report.exhibits.shift import SHIFT
from outfold.report.exhibits.tabulating import HeldOutRows, Outline, Scope, Tabulator
from outfold.report.exhibits.worst_rows import WORST_ROWS, add_groups
from outfold.report.wording import featured_models
from outfold.study.scored import ScoredStudy
from outfold.study.settle import row_loss
from outfold.study.study import Study
from outfold.summary.prediction_frame import kept_predictions
from outfold.summary.schema import Summary

# What decides comes first, and the checks of the method last.
_IN_REPORT_ORDER = (
    COMPARISON,
    COMPLEXITY,
    IMPORTANCE,
    EFFECTS_EXHIBIT,
    RELATIVITIES,
    CALIBRATION,
    KAPLAN_MEIER,
    SHIFT,
    SEGMENTS,
    CONFUSION,
    ROC,
    PRECISION_RECALL,
    NET_BENEFIT,
    LIFT,
    DOUBLE_LIFT,
    DISLOCATION,
    LORENZ,
    BY_PREDICTOR,
    BY_EXPOSURE,
    WORST_ROWS,
    CHOICES,
    FOLD_LOSS,
    FOLDS,
)
_KINDS = {kind.name: kind for kind in _IN_REPORT_ORDER}
_WORK_PER_ENTRY = 10  # A binned table takes about so many sums. Threads are allotted by it.

Tables = Mapping[str, pl.DataFrame]


@dataclass(frozen=True, eq=False)
class ExhibitSums:
    """Each tabulator's sums of some rows."""

    parts: Sequence[Any]

    def __add__(self, other: "ExhibitSums") -> "ExhibitSums":
        return ExhibitSums(
            [first + second for first, second in zip(self.parts, other.parts, strict=True)]
        )


@dataclass(frozen=True, eq=False)
class ExhibitPlan:
    """The tabulators that suit a study, each with the name of its exhibit."""

    tabulators: Sequence[tuple[str, Tabulator]]

    def sum(self, piece: HeldOutRows) -> ExhibitSums:
        """Return one piece's sums."""
        tabulators = [tabulator for _, tabulator in self.tabulators]
        work = _WORK_PER_ENTRY * len(piece.rows) * len(tabulators)
        return ExhibitSums(map_threads(lambda tabulator: tabulator.sum(piece), tabulators, work))

    def finish(self, sums: ExhibitSums) -> dict[str, pl.DataFrame]:
        """Return each exhibit's table by name, with null for any number that is not finite."""
        frames: dict[str, list[pl.DataFrame]] = {}
        for (name, tabulator), part in zip(self.tabulators, sums.parts, strict=True):
            if (frame := tabulator.finish(part)) is not None:
                frames.setdefault(name, []).append(frame)
        finite = pl.selectors.float().replace([np.nan, np.inf, -np.inf], None)
        return {name: pl.concat(parts).with_columns(finite) for name, parts in frames.items()}


def plan_exhibits(
    sample: HeldOutRows, summary: Summary, outline: Outline, models: Sequence[str] | None = None
) -> ExhibitPlan:
    """Return the plan for ``models`` or the featured ones, with edges from ``sample``."""
    wanted = featured_models(summary) if models is None else models
    finite = tuple(name for name in wanted if np.isfinite(sample.predicted[name]).all())
    scope = Scope(summary, outline, finite, sample.data.kind)

    def plan(kind: ExhibitKind) -> list[tuple[str, Tabulator]]:
        tabulators = () if kind.tabulate is None else kind.tabulate(scope, sample)
        return [(kind.name, tabulator) for tabulator in tabulators]

    by_kind = map_threads(plan, _IN_REPORT_ORDER, _WORK_PER_ENTRY * len(sample.rows))
    return ExhibitPlan(list(chain.from_iterable(by_kind)))


def make_exhibits(summary: Summary, tables: Tables, frame_kind: FrameKind) -> dict[str, Exhibit]:
    """Return the exhibits that suit the study, in the report's order."""
    view = View(summary, lambda _: tables, featured_models(summary))
    kinds = list(_IN_REPORT_ORDER)
    if not summary["sweeps"]:  # Then it is only a check on how a model was tuned.
        kinds.remove(COMPLEXITY)
        kinds.insert(kinds.index(CHOICES), COMPLEXITY)
    exhibits = {kind.name: _make(kind, view, frame_kind) for kind in kinds}
    return {name: exhibit for name, exhibit in exhibits.items() if exhibit is not None}


def find_exhibit(
    name: str,
    summary: Summary,
    tables_of: Callable[[Sequence[str]], Tables],
    models: Sequence[str],
    frame_kind: FrameKind,
) -> Exhibit:
    """Return one exhibit, or say what it needs that the study lacks.

    No ``models`` stands for the featured ones, here and for ``tables_of``, which is called only if
    the exhibit reads a table.
    """
    if name not in _KINDS:
        raise OutfoldError(
            f"There is no exhibit {shorten(str(name))!r}. {suggest(str(name), _KINDS)}"
        )
    kind = _KINDS[name]
    tabulated = models if kind.tables_follow_models else ()
    shown = models or featured_models(summary)
    view = View(summary, tables_of, shown, bool(models), tabulated)
    if (exhibit := _make(kind, view, frame_kind)) is None:
        raise OutfoldError(
            f"The exhibit {name!r} needs {kind.needs}. See result.exhibits for those that suit "
            "this study."
        )
    return exhibit


def _make(kind: ExhibitKind, view: View, frame_kind: FrameKind) -> Exhibit | None:
    exhibit = kind.show(view)
    return None if exhibit is None else replace(exhibit, name=kind.name, kind=frame_kind)


def outline_of(study: Study) -> Outline:
    """Return what the exhibits need to know of a study."""
    flags = {missing_flag(name) for name in study.data.features.incomplete}
    columns = {
        candidate.name: [
            column for column in columns_of([candidate.learner]) if column not in flags
        ]
        for candidate in study.candidates
    }
    time = study.data.roles.time
    dates = study.data.features.dates.union([time] if time and study.data.dated else [])
    loss = row_loss(study.setting.loss, study.family, study.data)
    asked = {str(metric) for metric in (study.setting.loss, *study.setting.metrics)}
    return replace(
        Outline.of(study.folds.on(study.data), loss, columns),
        dates=dates,
        family=Loss.of_family(study.family).family or study.family,
        has_events=study.family.name == "binomial" or bool(asked & {"auc", "average_precision"}),
    )


def piece_of(data: Dataset, folds: Folds, predicted: Mapping[str, Vector]) -> HeldOutRows:
    """Return the entries of some rows. ``folds`` are of these rows."""
    resampled = folds.design.resamples
    return HeldOutRows(data, folds.entry_rows, folds.entry_splits, predicted, resampled)


def whole_piece(scored: ScoredStudy) -> tuple[HeldOutRows, Outline]:
    """Return all of a study's entries as one piece, and its outline."""
    study = scored.study
    forecasts = {
        candidate.name: outcome.forecast
        for candidate, outcome in zip(study.candidates, scored.outcomes, strict=True)
    }.items()
    piece = replace(
        piece_of(study.data, study.folds, kept_predictions(scored)),
        scores={
            name: forecast.scores for name, forecast in forecasts if forecast.scores is not None
        },
        decided={
            name: forecast.decided for name, forecast in forecasts if forecast.decided is not None
        },
    )
    return piece, outline_of(study)


def exhibit_tables(
    scored: ScoredStudy, summary: Summary, models: Sequence[str] | None = None
) -> dict[str, pl.DataFrame]:
    """Return the tables that need rows, for ``models`` or else the featured ones."""
    piece, outline = whole_piece(scored)
    plan = plan_exhibits(piece, summary, outline, models)
    tables = plan.finish(plan.sum(piece))
    if (group := piece.data.roles.group) is not None:
        add_groups(tables, scored.study.table.frame[group].gather)
    if scored.study.index is not None and "worst_rows" in tables:
        tables["worst_rows"] = scored.study.index.in_frame(tables["worst_rows"])
    return tables
