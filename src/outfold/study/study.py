"""A study that is ready to run: its rows, folds and candidates, and how they were sampled."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from outfold.base.arrays import Matrix
from outfold.base.errors import ModelError, Note, SplitError, shorten, suggest
from outfold.data.columns import value_name
from outfold.data.dataset import Dataset
from outfold.data.frames import FrameKind, frame_kind
from outfold.data.prepare import Dropped
from outfold.data.row_names import IndexLabels
from outfold.data.table import Table
from outfold.engine.learner import Learner, Setting
from outfold.engine.predicting import Predictions
from outfold.engine.rows import MemoryRows, Rows
from outfold.engine.scoring import is_tabled
from outfold.folds.folds import Folds
from outfold.folds.scheme import SamplingUnits, Scheme
from outfold.inference.entries import EntrySums, design_of, unit_of
from outfold.inference.intervals import IntervalMethod, choose_method
from outfold.inference.model_error import Sampling
from outfold.learners.fixed import IN_SAMPLE, fixed_parts
from outfold.metrics.loss import Loss
from outfold.metrics.metric import Metric
from outfold.models.context import Context
from outfold.models.given import fits_nothing
from outfold.models.lags import Timeline
from outfold.models.model import Model
from outfold.options.study import Options
from outfold.solvers.families import Family
from outfold.study.candidates import Candidate, ExtraColumns
from outfold.study.horizons import describe_short_lags, reach
from outfold.study.segments import (
    By,
    Segmentation,
    find_segments,
    with_segment_columns,
)
from outfold.study.spec import StudySpec
from outfold.study.standard_models import StandardModels

_MOST_PREDICTIONS = 2e9  # At 8 bytes each, 16 GB of memory.
_MOST_NAMED_FOLDS = 2_000  # Bounds the names that a result holds; more folds are only numbered.


@dataclass(frozen=True, eq=False)
class Study(ABC):
    """A study that is ready to run."""

    spec: StudySpec
    options: Options
    """The spec's options, with any loss or rule for gaps that the data settled."""
    loaded: Table
    """The data as it was read."""
    table: Table
    """The same, with a column for each role that was passed as values."""
    models: Mapping[str, Model]
    candidates: tuple[Candidate, ...]
    context: Context
    data: Dataset
    dropped: Dropped
    scheme: Scheme
    setting: Setting
    timeline: Timeline
    extra_columns: ExtraColumns
    by: tuple[By, ...] = ()
    index: IndexLabels | None = None
    standard_models: StandardModels | None = None
    """The models that were filled in, if the user gave none."""

    @property
    def source(self) -> Any:
        """The data as it was passed."""
        return self.spec.data

    @cached_property
    def folds(self) -> Folds:
        """The folds that all candidates share."""
        self.require_room(self.scheme.least_entries(len(self.data)))
        folds = self.scheme.checked_folds(self.data, self.options.seed)
        self.require_room(folds.entry_count)
        column = next(iter(self.scheme.fold_columns()), None) if folds.names else None
        if column is not None and self.table.frame.schema[column].is_temporal():
            return replace(folds, names=self._first_values(column, folds))
        return replace(folds, names=self._unit_names(folds)) if folds.names is None else folds

    def _unit_names(self, folds: Folds) -> tuple[str, ...] | None:
        """Return each fold's name, if each holds one group or one time."""
        column = self.data.roles.group or self.data.roles.time
        is_partition = folds.exhaustive and folds.repeats == 1
        if column is None or not is_partition or folds.count > _MOST_NAMED_FOLDS:
            return None
        has_both = self.data.group is not None and self.data.time is not None
        if has_both or SamplingUnits.of(self.data).count != folds.count:
            return None
        return self._first_values(column, folds)

    def _first_values(self, column: str, folds: Folds) -> tuple[str, ...]:
        """Return a column's value in the first row of each fold, as the data spells it."""
        first = np.unique(folds.partitions[0].labels, return_index=True)[1]
        return tuple(
            map(value_name, self.values_at(column, self.data.features.rows[first].tolist()))
        )

    @cached_property
    def rows(self) -> Rows:
        """The rows that are used."""
        return MemoryRows(self.data)

    @cached_property
    def segment_rows(self) -> Rows:
        """The same rows, with the columns that ``--by`` reads."""
        data = self.data
        return MemoryRows(with_segment_columns(data, self.by, self.table, data.features.rows))

    @cached_property
    def segmentations(self) -> tuple[Segmentation, ...]:
        """The segments of each ``--by``, and of a horizon over 1."""
        return find_segments(self.by, EntrySums(self.segment_rows, self.folds))

    @abstractmethod
    def revised(self, spec: StudySpec) -> "Study":
        """Return the plan of another spec of the same data, without reading the data again."""

    def with_candidates(self, candidates: Sequence[Candidate], options: Options) -> Self:
        """Return a study of other candidates on the very same folds."""
        twin = replace(self, candidates=tuple(candidates), options=options)
        vars(twin)["folds"] = self.folds  # Fills the cached property.
        return twin

    @abstractmethod
    def of_models(self, models: Mapping[str, Model]) -> "Study":
        """Return the study in which to fit only these models, on the rows that they can use."""

    def narrowed(self, step: Callable[[Dataset], Dataset]) -> "Study":
        """Return the study in which to fit the same models to the rows that ``step`` keeps."""
        return replace(self, data=step(self.data).as_training())

    @cached_property
    def in_sample(self) -> frozenset[int]:
        """The candidates that are, or wrap, a finished model that was fitted to these rows."""
        return frozenset(
            index
            for index, learner in enumerate(self.learners)
            if fixed_parts(learner) and IN_SAMPLE in dict(learner.cautions(self.data))
        )

    @cached_property
    def flattered(self) -> frozenset[int]:
        """The same, if any other is cross-validated. They then rank last, whatever their error."""
        others = (
            learner for index, learner in enumerate(self.learners) if index not in self.in_sample
        )
        return frozenset() if all(map(fits_nothing, others)) else self.in_sample

    @property
    def input_rows(self) -> int:
        """The number of rows in the input, used or not."""
        return self.table.frame.height

    def values_at(self, column: str, rows: Sequence[int]) -> list[Any]:
        """Return a column's values at a few positions in the input."""
        return self.table.column(column).gather(list(rows)).to_list()

    def sorted_sums(self, metric: Metric, models: Mapping[int, Predictions]) -> dict[int, Matrix]:
        """Return the sums of a metric that compares rows, where those are not in memory."""
        return {}

    def source_notes(self) -> list[Note]:
        """Return notes on how the rows were reached."""
        if not self.timeline.lags:
            return []
        notes = [Note(code="lags", message=self.timeline.describe())]
        if caution := describe_short_lags(self.timeline.lags, reach(self.data, self.folds)):
            notes.append(Note(code="short_lag", message=caution))
        return notes

    def require_room(self, scored: int, candidates: int | None = None) -> None:
        """Refuse to keep too many predictions: ``scored`` for each of the candidates."""
        entries = scored * (candidates or len(self.candidates)) * self.data.kind.free_predictions
        if entries > _MOST_PREDICTIONS:
            raise SplitError(
                f"The study would keep {entries:,} predictions, and the limit is "
                f"{_MOST_PREDICTIONS:,.0f}. Use fewer repeats or candidates."
            )

    @property
    def family(self) -> Family:
        """The family of the models that do not name their own."""
        return self.context.family

    @property
    def kind(self) -> FrameKind:
        """The kind of frame to hand back."""
        return frame_kind(self.spec.data)

    @property
    def learners(self) -> list[Learner]:
        """Each candidate's learner."""
        return [candidate.learner for candidate in self.candidates]

    def place_of(self, name: str) -> int:
        """Return the position of the named candidate."""
        names = [candidate.name for candidate in self.candidates]
        if name not in names:
            raise ModelError(
                f"There is no model {shorten(str(name))!r}. {suggest(str(name), names)}"
            )
        return names.index(name)


def sequences(study: Study) -> dict[str, Sequence[int]]:
    """Return each ordered sequence of candidates by name, as positions from the simplest."""
    by_parent: dict[str, list[int]] = {}
    for index, candidate in enumerate(study.candidates):
        by_parent.setdefault(candidate.parent, []).append(index)
    complexity = [candidate.variant.complexity for candidate in study.candidates]
    for indices in by_parent.values():
        indices.sort(key=lambda index: complexity[index] or 0)
    if study.options.ordered:
        return {"models": [index for indices in by_parent.values() for index in indices]}
    return {
        name: indices
        for name, indices in by_parent.items()
        if len(indices) > 1 and complexity[indices[0]] is not None
    }


def sampling_of(study: Study, metric: Metric) -> Sampling | None:
    """Return how a metric's intervals are to be made; None if inference is off."""
    data, folds, options = study.data, study.folds, study.options
    design, overlap, floor = design_of(folds, data), 0.0, 0.0
    if (method := choose_method(options.interval, design)) is None:
        return None
    if method.repeats and metric is not study.setting.loss:
        method = IntervalMethod("hall")
    if design.overlaps_freely:
        trained = sum(len(folds.train(split)) for split in range(folds.count))
        overlap = len(folds.entry_rows) / trained
    if isinstance(metric, Loss) and metric.kind in ("mse", "rmse", "mae", "pinball"):
        # Losses that differ by less than the response's rounding are the same. 64 rows show it.
        rounding = 1e-13 * float(np.abs(data.response[:: len(data) // 64 + 1]).mean())
        floor = rounding if metric.quantile else rounding * rounding
    is_corrected_t = options.paired == "corrected_t"
    return Sampling(
        design,
        method,
        metric,
        options.level,
        folds.repeats,
        unit_of(folds, data),
        overlap,
        floor,
        is_corrected_t,
        _event_count(data) if metric.within_folds and study.rows.can_score(metric) else 0,
    )


def _event_count(data: Dataset) -> int:
    """Return the number of rows with a positive response, or of the rarest class."""
    if data.classes:
        return int(np.bincount(data.response.astype(np.intp)).min())
    return int(np.count_nonzero(data.response))


def compares_by_coarse_folds(study: Study) -> bool:
    """Return whether the folds are too small, or too many, to show how differences vary."""
    folds = study.folds
    if not (folds.exhaustive and study.rows.can_refit):
        return False
    if folds.design.leaves_one_out or not (
        is_tabled(folds) or study.options.paired == "corrected_t"
    ):
        return True
    count = folds.count // folds.repeats
    return count > 10 and 2 * count > SamplingUnits.of(study.data).count
