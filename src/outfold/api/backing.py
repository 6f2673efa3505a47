"""What stands behind a result's summary: rows in memory, a saved run, or partitions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from outfold.data.files import user_path
from outfold.data.frames import FrameKind
from outfold.errors import OutfoldError
from outfold.report.record import Record, file_stamp, record_data, record_study
from outfold.study.final import FittedModel, refit
from outfold.study.prediction_frame import kept_predictions, prediction_frame
from outfold.study.schema import Summary
from outfold.study.scored import Scored
from outfold.study.summary import with_coefficients, with_ranking_limits


class Backing(ABC):
    """Each method is called only when its answer is wanted."""

    kind: FrameKind = "polars"
    """The kind of frame to hand back."""
    data_file: Path | None = None
    """Where the data's file is now, if it has one."""

    @abstractmethod
    def record(self) -> Record:
        """Return what it takes to run the study again."""

    @abstractmethod
    def tables(self, summary: Summary) -> Mapping[str, pl.DataFrame]:
        """Return the finished tables of the exhibits that need rows."""

    def with_ranking_limits(self, summary: Summary) -> Summary:
        """Return the summary with the Gini's interval, if that was left until it is wanted."""
        return summary

    def with_coefficients(self, summary: Summary) -> Summary:
        """Return the summary with the coefficients, if they were left until they are wanted."""
        return summary

    def tables_of(self, summary: Summary, models: Sequence[str]) -> Mapping[str, pl.DataFrame]:
        """Return those tables for other models than the featured ones."""
        raise OutfoldError(
            "This result holds no rows, so its exhibits cannot be made for other models. Leave "
            "out the models, or run the study again."
        )

    @abstractmethod
    def predictions(self) -> pl.DataFrame | None:
        """Return the out-of-fold predictions; None if they were never in one place."""

    @abstractmethod
    def refit(self, name: str, data: Any) -> FittedModel:
        """Return a candidate fitted to all rows. ``data`` is None, or where those rows now are."""


class InMemory(Backing):
    """A study that has just run."""

    def __init__(self, scored: Scored) -> None:
        self.scored, self.kind = scored, scored.study.kind
        self._stamp = file_stamp(scored.study.source)
        self.data_file = None if self._stamp is None else user_path(scored.study.source).resolve()

    def _unchanged(self) -> Scored:
        """Return the study and its outcomes, having checked that its rows are as they were."""
        self.scored.study.table.require_unchanged()
        return self.scored

    def record(self) -> Record:
        study = self._unchanged().study
        return record_study(study, record_data(study, self._stamp))

    def tables(self, summary: Summary) -> Mapping[str, pl.DataFrame]:
        return self.tables_of(summary, ())

    def tables_of(self, summary: Summary, models: Sequence[str]) -> Mapping[str, pl.DataFrame]:
        from outfold.report.exhibits.in_memory import exhibit_tables

        return exhibit_tables(self._unchanged(), summary, models or None)

    def predictions(self) -> pl.DataFrame:
        scored = self._unchanged()
        return prediction_frame(scored.study.data, scored.study.folds, kept_predictions(scored))

    def with_ranking_limits(self, summary: Summary) -> Summary:
        return with_ranking_limits(summary, self._unchanged())

    def with_coefficients(self, summary: Summary) -> Summary:
        return with_coefficients(summary, self._unchanged())

    def refit(self, name: str, data: Any) -> FittedModel:
        if data is not None:
            raise OutfoldError(
                "This result still holds its rows, so refit takes no data. To fit other rows, "
                "call the model's own fit."
            )
        study = self._unchanged().study
        return refit(study, study.place_of(name))
