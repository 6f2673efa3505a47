"""The result of a comparison."""

import pickle
from functools import cached_property
from typing import Any

import polars as pl

from outfold.data.frames import export_frame
from outfold.errors import ModelError
from outfold.report.terminal import render, render_notes
from outfold.study.final import FittedModel, refit
from outfold.study.schema import Note, Summary
from outfold.study.summary import Scored, prediction_frame


class Result:
    """Models ranked by their error on held-out rows. Print it for the table."""

    def __init__(self, summary: Summary, scored: Scored) -> None:
        self.summary, self.scored = summary, scored

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, (render(self.summary), render_notes(self.summary))))

    @property
    def best(self) -> str | None:
        """The name of the model with the lowest error."""
        return self.summary["best"]

    @property
    def one_se(self) -> str | None:
        """The simplest candidate in the best model's sweep within one standard error of it."""
        return self.summary["one_se"]

    @property
    def notes(self) -> list[Note]:
        """What to know before trusting the table."""
        return self.summary["notes"]

    @cached_property
    def table(self) -> Any:
        """A frame with a line for each model, best first."""
        models: list[Any] = self.summary["models"]
        keys = [k for k in models[0] if not any(isinstance(m[k], list | dict) for m in models)]
        frame = pl.DataFrame(
            {key: [model[key] for model in models] for key in keys if key != "approximation"}
        )
        return export_frame(frame.cast({pl.Null: pl.Float64}), self.scored.study.kind)

    @cached_property
    def predictions(self) -> Any:
        """A frame with a line for each held-out row and split, and a column for each model."""
        return export_frame(prediction_frame(self.scored), self.scored.study.kind)

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of everything that ``--json`` prints."""
        # For plain values this is a deep copy, ten times faster than copy.deepcopy.
        return dict(pickle.loads(pickle.dumps(self.summary)))

    def refit(self, name: str | None = None) -> FittedModel:
        """Return the named model, or else the best, fitted to all rows."""
        if (name := name or self.best) is None:
            raise ModelError("No model has a finite error, so none is best. Name the one to fit.")
        return refit(self.scored.study, self.scored.study.place_of(name))
