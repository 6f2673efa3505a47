"""The result of a comparison."""

import gc
import pickle
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from outfold.auditing.schema import LEAKS
from outfold.base.errors import ModelError, Note, OutfoldError, list_some, shorten, suggest
from outfold.base.threads import refuse_broken_fork
from outfold.data.files.reading import user_path
from outfold.data.frames import export_frame
from outfold.data.row_names import IndexLabels
from outfold.engine.resuming import lock_folder
from outfold.final.fitted_model import FittedModel, Intervals
from outfold.options.study import FilePath
from outfold.report.exhibits.catalogue import find_exhibit, make_exhibits
from outfold.report.exhibits.exhibit import Exhibit
from outfold.report.summary_tables import metric_frame, model_frame
from outfold.report.terminal import render, render_notes
from outfold.report.wording import MOST_FEATURED
from outfold.storage.exports import ReportFile
from outfold.storage.result_data import InMemory, ResultData
from outfold.storage.run_folder import PREDICTIONS
from outfold.storage.saving import Origin, check_folder, check_replaceable, write_run
from outfold.study.record import StudyRecord
from outfold.study.scored import ScoredStudy
from outfold.summary.schema import Summary
from outfold.summary.wording import Direction

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result:
    """Models ranked by their error on held-out rows. Print it for the table."""

    def __init__(self, summary: Summary, backing: ScoredStudy | ResultData) -> None:
        self.brief = summary
        """The summary without its details: the coefficients, and the Gini's interval."""
        self._backing = backing if isinstance(backing, ResultData) else InMemory(backing)

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, (render(self.brief), render_notes(self.brief))))

    def _repr_html_(self) -> str:
        from outfold.report.page import notebook_html

        return notebook_html(self.brief)

    @property
    def backing(self) -> ResultData:
        """What stands behind the summary. Every use of rows or tables starts here."""
        refuse_broken_fork()
        return self._backing

    @cached_property
    def _with_ranking_limits(self) -> Summary:
        return self.backing.with_ranking_limits(self.brief)

    @cached_property
    def summary(self) -> Summary:
        """All that ``--json`` prints."""
        return self.backing.with_coefficients(self._with_ranking_limits)

    @property
    def scored(self) -> ScoredStudy:
        """The study and its outcomes, if its rows are in memory."""
        if not isinstance(self.backing, InMemory):
            raise AttributeError("This result holds no rows.")
        return self.backing.scored

    @property
    def best(self) -> str | None:
        """The name of the model with the lowest error, or the highest score."""
        return self.brief["best"]

    @property
    def higher_is_better(self) -> bool:
        """Whether the loss that ranks the models is a score, such as the AUC."""
        return Direction.of(self.brief).higher_is_better

    @property
    def one_se(self) -> str | None:
        """The simplest candidate in the best model's sweep within one standard error of it."""
        return self.brief["one_se"]

    @property
    def verdict(self) -> str | None:
        """What the comparison shows, in words."""
        return self.brief.get("verdict")

    @property
    def notes(self) -> list[Note]:
        """What to know before trusting the table."""
        return self.summary["notes"]

    @cached_property
    def table(self) -> Any:
        """A frame with a line for each model, best first."""
        kind = self.backing.kind
        return export_frame(model_frame(self._with_ranking_limits), kind)

    @cached_property
    def metrics(self) -> Any:
        """A frame with a line for each model and each of the ``metrics`` that were asked for."""
        return export_frame(metric_frame(self.brief), self.backing.kind)

    @property
    def importance(self) -> Any:
        """A frame of the error that the best model gains without each predictor, largest first."""
        return self.exhibit("importance").table

    @property
    def _index(self) -> IndexLabels | None:
        return self.scored.study.index if isinstance(self.backing, InMemory) else None

    def predictions_to_write(self) -> pl.DataFrame | None:
        """Return ``predictions`` as files hold them; None if they were never in one place."""
        frame = self.backing.predictions()
        return frame if frame is None or self._index is None else self._index.in_frame(frame)

    @cached_property
    def predictions(self) -> Any:
        """A frame with a line for each held-out row and split, and a column for each model.

        ``row`` counts from 0 in the input. Any other pandas index is beside it, as ``index``.
        """
        if (frame := self.backing.predictions()) is None:
            raise OutfoldError(
                "Predictions on partitioned data are never gathered. Pass predictions=FOLDER to "
                "have them written by partition."
            )
        if self._index is None:
            return export_frame(frame, self.backing.kind)
        if self.backing.kind == "pandas":
            return self._index.in_pandas(export_frame(frame, "pandas"))
        return export_frame(self._index.in_frame(frame), self.backing.kind)

    @cached_property
    def record(self) -> StudyRecord:
        """The models and options as text, the data's hashes, and the versions that ran."""
        return self.backing.record()

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of everything that ``--json`` prints."""
        return _deep_copy(dict(self.summary))

    @cached_property
    def _tables(self) -> Mapping[str, pl.DataFrame]:
        return self.backing.tables(self.summary)

    @cached_property
    def exhibits(self) -> Mapping[str, Exhibit]:
        """Each exhibit that suits the study, by name. It has a ``table`` and a ``plot``."""
        return make_exhibits(self.summary, self._tables, self.backing.kind)

    def exhibit(self, name: str, models: str | Sequence[str] | None = None) -> Exhibit:
        """Return one exhibit, of the leading models or of up to four ``models`` in that order."""
        asked = [models] if isinstance(models, str) else models or ()
        names = list(dict.fromkeys(map(self._known, asked)))
        if len(names) > MOST_FEATURED:
            raise OutfoldError(f"An exhibit shows up to {MOST_FEATURED} models. Name fewer.")
        return find_exhibit(name, self.summary, self._tables_of, names, self.backing.kind)

    def _tables_of(self, models: Sequence[str]) -> Mapping[str, pl.DataFrame]:
        return self.backing.tables_of(self.summary, models) if models else self._tables

    def plot(
        self, name: str | None = None, models: str | Sequence[str] | None = None, *, ax: Any = None
    ) -> "Figure":
        """Draw an exhibit, in a new figure or in ``ax``: one axes, or one for each panel.

        By default it is the complexity curve of a sweep, or of a lone model's tuned penalty, or
        else the comparison.
        """
        summary = self.brief
        has_curve = any(sweep["best"] for sweep in summary["sweeps"])
        has_curve |= "penalty_curves" in summary and len(summary["models"]) == 1
        return self.exhibit(name or ("complexity" if has_curve else "comparison"), models).plot(ax)

    def report(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the report: one ``.html`` page, or its tables as an ``.xlsx`` workbook.

        Only with ``overwrite`` does it replace a file that someone has edited.
        """
        file = ReportFile(user_path(path), [self.backing.data_file], overwrite)
        file.check()
        file.write(self.summary, list(self.exhibits.values()), self.record)

    def save(self, folder: FilePath, *, overwrite: bool = False) -> None:
        """Save the run, as ``out=`` does, for ``load``, ``outfold report`` and ``predict``.

        Only with ``overwrite`` does it replace a run of other data, or of another response.
        """
        check_folder(path := user_path(folder))
        with lock_folder(path):
            self.save_under_lock(path, overwrite=overwrite)

    def save_under_lock(self, folder: Path, *, overwrite: bool) -> None:
        """Save the run in a folder whose lock the caller holds."""
        check_folder(folder)
        if not overwrite:
            check_replaceable(folder, Origin.of(self.summary, self.record))
        tables = dict(self._tables)
        if (predictions := self.predictions_to_write()) is not None:
            tables[PREDICTIONS] = predictions
        write_run(folder, self.summary, self.record, tables, self.backing)

    def refit(self, name: str | None = None, *, data: Any = None) -> FittedModel:
        """Return the named model, or else the best, fitted to all rows.

        A loaded run reads its data again and checks its hash. Pass ``data`` if that has moved, or
        was never a file. If a suspected leak puts the best in doubt, the model must be named.
        """
        model = self.backing.refit(self.model_to_use(name), data)
        recorded = model.intervals or Intervals.recorded(self.summary, model.name)
        return replace(model, intervals=recorded)

    def model_to_use(self, name: str | None) -> str:
        """Return the name that was given or else the best's, unless a leak puts that in doubt."""
        if name:
            return self._known(name)
        if self.best is None:
            raise ModelError("No model has a finite error, so none is best. Name the one to fit.")
        if (leak := self.brief.get("suspected_leak")) is None:
            return self.best
        names = [model["name"] for model in self.brief["models"]]
        doubt = (
            f"A suspected leak, in {list_some(leak['columns'])}, may flatter {shorten(self.best)!r}"
        )
        if len(names) > 1:
            raise ModelError(
                f"{doubt}, so no model is picked for you. Name one with --model NAME (in Python, "
                f"refit(NAME)): {list_some(names)}."
            )
        # A lone model was the user's own pick, and a leak in the folds leaves its fit sound.
        if LEAKS[leak["code"]].in_a_predictor:
            warnings.warn(
                f"{doubt}. Check that the column is known when predictions are made.", stacklevel=3
            )
        return self.best

    def _known(self, name: str) -> str:
        names = [model["name"] for model in self.brief["models"]]
        if name not in names:
            raise ModelError(
                f"There is no model {shorten(str(name))!r}. {suggest(str(name), names)}"
            )
        return name


def _deep_copy(summary: dict[str, Any]) -> dict[str, Any]:
    """Return a copy far sooner than ``deepcopy``, since a sweep's summary has a million values."""
    was_collecting = gc.isenabled()
    gc.disable()  # They hold no cycle, and searching them for one takes longer than the copy.
    try:
        copied: dict[str, Any] = pickle.loads(pickle.dumps(summary))
    finally:
        if was_collecting:
            gc.enable()
    return copied
