"""Every exhibit, and the steps that make their tables together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from outfold.data.frames import FrameKind
from outfold.errors import OutfoldError, shorten, suggest
from outfold.report.exhibits.calibration import CALIBRATION
from outfold.report.exhibits.comparison import COMPARISON
from outfold.report.exhibits.complexity import COMPLEXITY
from outfold.report.exhibits.confusion import CONFUSION
from outfold.report.exhibits.dislocation import DISLOCATION
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.folds import FOLD_LOSS, FOLDS
from outfold.report.exhibits.inside import INSIDE_THE_MODELS
from outfold.report.exhibits.lift import DOUBLE_LIFT, LIFT
from outfold.report.exhibits.lorenz import LORENZ
from outfold.report.exhibits.net_benefit import NET_BENEFIT
from outfold.report.exhibits.piece import Piece
from outfold.report.exhibits.predictors import BY_EXPOSURE, BY_PREDICTOR
from outfold.report.exhibits.segments import SEGMENTS
from outfold.report.exhibits.tabulation import Outline, Scope, Tabulator
from outfold.report.exhibits.thresholds import PRECISION_RECALL, ROC
from outfold.report.exhibits.worst_rows import WORST_ROWS
from outfold.report.selection import featured_models
from outfold.study.schema import Summary

_IN_REPORT_ORDER = (
    COMPARISON,
    COMPLEXITY,
    FOLDS,
    FOLD_LOSS,
    SEGMENTS,
    CALIBRATION,
    ROC,
    PRECISION_RECALL,
    NET_BENEFIT,
    LIFT,
    DOUBLE_LIFT,
    DISLOCATION,
    LORENZ,
    CONFUSION,
    BY_PREDICTOR,
    BY_EXPOSURE,
    *INSIDE_THE_MODELS,
    WORST_ROWS,
)
_KINDS = {kind.name: kind for kind in _IN_REPORT_ORDER}

Tables = Mapping[str, pl.DataFrame]


@dataclass(frozen=True, eq=False)
class Sums:
    """Each tabulator's sums of some rows."""

    parts: Sequence[Any]

    def __add__(self, other: "Sums") -> "Sums":
        return Sums([first + second for first, second in zip(self.parts, other.parts, strict=True)])


@dataclass(frozen=True, eq=False)
class Plan:
    """The tabulators that suit a study, each with the name of its exhibit."""

    tabulators: Sequence[tuple[str, Tabulator]]

    def sum(self, piece: Piece) -> Sums:
        """Return one piece's sums."""
        return Sums([tabulator.sum(piece) for _, tabulator in self.tabulators])

    def finish(self, sums: Sums) -> dict[str, pl.DataFrame]:
        """Return each exhibit's table by name, with null for any number that is not finite."""
        frames: dict[str, list[pl.DataFrame]] = {}
        for (name, tabulator), part in zip(self.tabulators, sums.parts, strict=True):
            if (frame := tabulator.finish(part)) is not None:
                frames.setdefault(name, []).append(frame)
        finite = pl.selectors.float().replace([np.nan, np.inf, -np.inf], None)
        return {name: pl.concat(parts).with_columns(finite) for name, parts in frames.items()}


def plan_exhibits(
    sample: Piece, summary: Summary, outline: Outline, models: Sequence[str] | None = None
) -> Plan:
    """Return the plan for ``models`` or the featured ones, with edges from ``sample``."""
    wanted = featured_models(summary) if models is None else models
    finite = tuple(name for name in wanted if np.isfinite(sample.predicted[name]).all())
    scope = Scope(summary, outline, finite, sample.data.classes)
    tabulators = []
    for kind in _IN_REPORT_ORDER:
        if kind.tabulate is not None:
            tabulators += [(kind.name, tabulator) for tabulator in kind.tabulate(scope, sample)]
    return Plan(tabulators)


def make_exhibits(summary: Summary, tables: Tables, frame_kind: FrameKind) -> dict[str, Exhibit]:
    """Return the exhibits that suit the study, in the report's order."""
    view = View(summary, lambda _: tables, featured_models(summary))
    made = {name: _make(kind, view, frame_kind) for name, kind in _KINDS.items()}
    return {name: exhibit for name, exhibit in made.items() if exhibit is not None}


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
