"""What stands behind a result's summary: rows in memory, a saved run, or partitions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from outfold.base.errors import OutfoldError
from outfold.data.files.reading import user_path
from outfold.data.frames import FrameKind
from outfold.final.fitted_model import FittedModel
from outfold.final.fitting import FinalModels
from outfold.report.wording import featured_models
from outfold.study.record import StudyRecord, file_stamp, record_data, record_study
from outfold.study.scored import ScoredStudy
from outfold.summary.prediction_frame import kept_predictions, prediction_frame
from outfold.summary.schema import Summary
from outfold.summary.summarise import with_coefficients, with_ranking_limits
from outfold.summary.wording import leading_models

FORMAT = 3
"""Of saved runs. Format 2 added the final models, and 3 gave those a schema of their own."""


class ModelFile(NamedTuple):
    """The ``content`` that holds a run's final models, and their ``names``."""

    content: bytes
    names: list[str]

    @classmethod
    def of(cls, models: Sequence[FittedModel]) -> "ModelFile":
        """Return the file of as many of the models as there is room for, from the first."""
        from outfold.storage.stored_models.archive import pack_models

        return cls(*pack_models(models))


def models_to_keep(finals: FinalModels, summary: Summary) -> list[FittedModel]:
    """Return the models that are data, from the one most wanted, in a form that needs no rows."""
    leading = [*featured_models(summary), *(model["name"] for model in leading_models(summary))]
    names = dict.fromkeys([*leading, *(model["name"] for model in summary["models"])])
    return finals.standing_alone(list(names), leading)


class ResultData(ABC):
    """Each method is called only when its answer is wanted."""

    format = FORMAT
    """The format in which to save it."""
    kind: FrameKind = "polars"
    """The kind of frame to hand back."""
    data_file: Path | None = None
    """Where the data's file is now, if it has one."""

    @abstractmethod
    def record(self) -> StudyRecord:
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
    def saved_models(self, summary: Summary) -> ModelFile | None:
        """Return the final models to save; None in a format that has none."""

    @abstractmethod
    def refit(self, name: str, data: Any) -> FittedModel:
        """Return a candidate fitted to all rows. ``data`` is None, or where those rows now are."""


class InMemory(ResultData):
    """A study that has just run."""

    def __init__(self, scored: ScoredStudy) -> None:
        self.scored, self.kind = scored, scored.study.kind
        self._stamp = file_stamp(scored.study.source)
        self.data_file = None if self._stamp is None else user_path(scored.study.source).resolve()

    @cached_property
    def _finals(self) -> FinalModels:
        return FinalModels(self.scored)

    def _unchanged(self) -> ScoredStudy:
        """Return the study and its outcomes, having checked that its rows are as they were."""
        self.scored.study.table.require_unchanged()
        return self.scored

    def record(self) -> StudyRecord:
        study = self._unchanged().study
        return record_study(study, record_data(study, self._stamp))

    def tables(self, summary: Summary) -> Mapping[str, pl.DataFrame]:
        return self.tables_of(summary, ())

    def tables_of(self, summary: Summary, models: Sequence[str]) -> Mapping[str, pl.DataFrame]:
        from outfold.report.exhibits.catalogue import exhibit_tables
        from outfold.report.exhibits.effects import TablesWithEffects

        others = partial(exhibit_tables, self._unchanged(), summary, models or None)
        return TablesWithEffects(others, self._finals, summary, models)

    def saved_models(self, summary: Summary) -> ModelFile:
        self._unchanged()
        return ModelFile.of(models_to_keep(self._finals, summary))

    def predictions(self) -> pl.DataFrame:
        scored = self._unchanged()
        return prediction_frame(scored.study.data, scored.study.folds, kept_predictions(scored))

    def with_ranking_limits(self, summary: Summary) -> Summary:
        has_gini = any(model["gini"] is not None for model in summary["models"])
        return with_ranking_limits(summary, self._unchanged()) if has_gini else summary

    def with_coefficients(self, summary: Summary) -> Summary:
        return with_coefficients(summary, self._unchanged())

    def refit(self, name: str, data: Any) -> FittedModel:
        if data is not None:
            raise OutfoldError(
                "This result still holds its rows, so refit takes no data. To fit other rows, "
                "call the model's own fit."
            )
        self._unchanged()
        return self._finals.model(name)
