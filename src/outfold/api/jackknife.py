"""``jackknife``: an interval for any function of the data or of a fitted model."""

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.base.errors import (
    FitError,
    ModelError,
    Note,
    OutfoldError,
    SplitError,
    list_some,
    shorten,
)
from outfold.data.dataset import Dataset, Features
from outfold.data.frames import FrameKind, export_frame, load_table
from outfold.data.table import Table
from outfold.display.blocks import Block, blocks_text
from outfold.display.numbers import significant, span
from outfold.display.tables import ReportTable, TableColumn
from outfold.display.text import clip
from outfold.engine.choices import Choices
from outfold.engine.fitted import Fitted, Prediction
from outfold.engine.held_out import HeldOut
from outfold.engine.learner import Setting, WrappingLearner
from outfold.engine.run import Engine
from outfold.final.fitting import refit
from outfold.folds.folds import Folds
from outfold.folds.shuffled import KFold
from outfold.inference.intervals import quantile
from outfold.inference.jackknife import fold_sizes, is_stratified, jackknife_se
from outfold.learners.linear.glm import GlmLearner
from outfold.options.keywords import StudyKeywords
from outfold.options.signatures import takes_study_keywords
from outfold.report.progress import ProgressBar
from outfold.report.wording import note_block
from outfold.study.plan import plan_study
from outfold.study.spec import StudySpec
from outfold.study.study import Study
from outfold.summary.notes import study_notes
from outfold.summary.schema import finite_list

_UNUSED = (
    *("baseline", "metrics", "by", "importance", "interval"),
    *("predictions", "report", "out", "dask"),
)
_FOR_MODELS = ("family", "weight", "exposure", "loss")
_MOST_FITS = 100_000  # Each is a plain refit, so this bounds the wait.


@dataclass(frozen=True, eq=False)
class Jackknife:
    """Estimates from all rows, with their jackknife intervals. Print it for the table."""

    estimates: list[dict[str, Any]]
    level: float
    notes: list[Note]
    kind: FrameKind

    def __repr__(self) -> str:
        return blocks_text(self._blocks())

    def _repr_html_(self) -> str:
        from outfold.display.blocks import blocks_html

        return blocks_html(self._blocks())

    def _blocks(self) -> list[Block]:
        columns = [
            TableColumn("name", lambda line: clip(line["name"], 40), is_text=True),
            TableColumn("estimate", lambda line: significant(line["estimate"])),
            TableColumn("jackknife SE", lambda line: significant(line["se"])),
            TableColumn(
                f"{100 * self.level:g}% interval",
                lambda line: span(line["lower"], line["upper"], significant),
            ),
        ]
        return [Block(table=ReportTable(self.estimates, columns)), note_block(self.notes)]

    @property
    def table(self) -> Any:
        """A frame of ``name``, ``estimate``, ``se``, ``lower`` and ``upper``."""
        schema = {key: pl.String if key == "name" else pl.Float64 for key in self.estimates[0]}
        return export_frame(pl.DataFrame(self.estimates, schema), self.kind)

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of everything, in values that JSON can hold."""
        return deepcopy({"level": self.level, "estimates": self.estimates, "notes": self.notes})


@dataclass(frozen=True, eq=False)
class _Evaluated(Fitted):
    """The statistic's ``values`` on some rows. It predicts their ``mean``, which nothing reads."""

    values: Mapping[str, float]
    mean: Vector

    def predict(self, rows: Features) -> Prediction:
        return Prediction(np.full((len(rows), *self.mean.shape), self.mean))

    def choices(self) -> Choices:
        return self.values


@dataclass(frozen=True, eq=False)
class _Statistic(WrappingLearner):
    """Has the fold loop ``evaluate`` a statistic, which on all ``rows`` is known already."""

    evaluate: Callable[[Dataset], _Evaluated]
    rows: int
    whole: _Evaluated

    @property
    def fits_on_threads(self) -> bool:
        return False  # The statistic is the user's code.

    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        return self.whole if len(train) == self.rows else self.evaluate(train)


@takes_study_keywords(without=_UNUSED)
def jackknife(
    statistic: Callable[..., Any],
    data: Any,
    y: Any = None,
    *,
    model: Any = None,
    **options: Unpack[StudyKeywords],
) -> Jackknife:
    """Return a statistic's value on all rows, and its interval from leaving out each fold.

    Args:
        statistic: Returns a number, a sequence of numbers, or a dict of them. It is called as
            ``statistic(rows)`` or, with a model, as ``statistic(fitted)`` or
            ``statistic(fitted, rows)``. The rows are of the kind that ``data`` is.
        model: One model, as for ``cross_validate``, as are ``data``, ``y`` and the options.

    Raises:
        OutfoldError: For bad input, with the fault and its remedy.
    """
    spec = StudySpec(model, data, y, options)
    spec.options.refuse(_UNUSED, "jackknife")
    if not callable(statistic):
        raise OutfoldError(
            f"The first argument must be a function, not {shorten(repr(statistic))}. Write, say, "
            "jackknife(lambda fitted: fitted.predict(new), data, model='y ~ x')."
        )
    table = load_table(data, spec.options.reading)
    study = _plan(spec, table)
    folds, arguments = _folds(study), _argument_count(statistic)

    def evaluate(train: Dataset) -> _Evaluated:
        fitted = None if model is None else refit(replace(study, data=train), 0)
        given: list[Any] = [] if fitted is None else [fitted]
        if fitted is None or arguments > 1:
            given.append(_rows(data, table.frame, train.features.rows, study.kind))
        return _Evaluated(_named(statistic(*given)), train.target.mean())

    # A fault in the statistic itself is raised here as it is, before any fold is fitted.
    whole, notes = evaluate(study.data), study_notes(study)
    learner = _Statistic(study.learners[0], evaluate, len(study.data), whole)
    with ProgressBar(["jackknife"], spec.options.progress) as bar:
        held_out = Engine(monitor=bar).hold_out([learner], study.rows, folds, study.setting)
    names, without = list(whole.values), _without_each_fold(held_out, list(whole.values))
    values, sizes = np.array(list(whole.values.values())), fold_sizes(folds, study.rows)
    se = jackknife_se(values, without, sizes)
    notes += _validity_notes(study, names, values, without, se)
    half = se * quantile(spec.options.level, sizes.shape[1] - 1)
    lines = zip(names, *map(finite_list, (values, se, values - half, values + half)), strict=True)
    keys = ("name", "estimate", "se", "lower", "upper")
    estimates = [dict(zip(keys, line, strict=True)) for line in lines]
    return Jackknife(estimates, spec.options.level, notes, study.kind)


def _without_each_fold(held_out: HeldOut, names: list[str]) -> Matrix:
    """Return the named values from each fold's training rows, as (splits, names)."""
    outcome, folds = held_out.outcomes[0], held_out.folds
    if outcome.failures:
        split, cause = next(iter(outcome.failures.items()))
        raise FitError(f"Without {folds.describe(split)}: {cause}")
    held_out.pass_on_warnings()
    by_split = (outcome.fits[split].choices for split in range(folds.count))
    return np.array([[values.get(name, np.nan) for name in names] for values in by_split])


def _plan(spec: StudySpec, table: Table) -> Study:
    """Return the study of the one model or, without one, of a constant, for its rows and folds."""
    if spec.models is None:
        spec.options.refuse(_FOR_MODELS, "jackknife without a model")
        if spec.y is not None:
            raise OutfoldError("jackknife without a model does not take y. Make it a column.")
        return plan_study(replace(spec, models="~ 1", y=np.zeros(table.frame.height)), table)
    study = plan_study(spec, table)
    if len(study.candidates) > 1:
        raise ModelError("jackknife takes one model. Wrap a sweep in Tune, or call it for each.")
    return study


def _folds(study: Study) -> Folds:
    """Return folds that leave the response to chance."""
    folds = study.folds
    if not folds.exhaustive:
        raise SplitError(
            f"The jackknife needs folds that hold out every row once, which {folds.scheme} does "
            "not. Use folds=10."
        )
    if folds.count > _MOST_FITS:
        raise SplitError(
            f"The jackknife would make {folds.count:,} fits, and the limit is {_MOST_FITS:,}. "
            "Use folds=100."
        )
    if is_stratified(folds, study.data):
        scheme = KFold(folds.count // folds.repeats, folds.repeats, stratify=False)
        return scheme.realise(study.data, study.options.seed)
    return folds


def _argument_count(function: Callable[..., Any]) -> int:
    """Return the number of positional arguments that the function needs."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return 1
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)


def _rows(source: Any, frame: pl.DataFrame, rows: Integers, kind: FrameKind) -> Any:
    if kind == "pandas":
        return source.iloc[rows]
    return source[rows] if isinstance(source, np.ndarray) else export_frame(frame[rows], kind)


def _named(value: Any) -> dict[str, float]:
    """Return the numbers that a statistic gave, by name."""
    pairs = dict(value.items()) if isinstance(value, Mapping) or hasattr(value, "items") else None
    try:
        if pairs is not None:
            named = {str(name): np.asarray(value, float).item() for name, value in pairs.items()}
        elif (numbers := np.asarray([] if value is None else value, float).ravel()).size == 1:
            named = {"statistic": numbers.item()}
        else:
            named = {str(index): number for index, number in enumerate(numbers.tolist())}
    except (TypeError, ValueError):
        named = {}
    if not named:
        raise OutfoldError(
            f"The statistic returned {shorten(' '.join(repr(value).split()))}. Return a number, a "
            "sequence of numbers, or a dict of numbers."
        )
    return named


def _validity_notes(
    study: Study, names: list[str], values: Vector, without: Matrix, se: Vector
) -> list[Note]:
    """Return notes on where the jackknife does not hold, and blank the errors that say nothing."""
    notes, missing = [], np.isnan(se)
    is_constant = np.isclose(without, values, rtol=1e-12, atol=0).mean(axis=0) >= 0.5
    is_discrete = np.array([len(np.unique(line)) <= 3 < len(line) / 2 for line in without.T])
    rough = (is_constant | is_discrete) & ~missing
    se[rough] = np.nan
    if not isinstance(study.candidates[0].learner, GlmLearner):
        message = (
            "This model selects, tunes, shrinks or splits, so it is biased or not a smooth "
            "function of the data. The intervals show its instability, and may miss the true "
            "value."
        )
        notes.append(Note(code="not_smooth", message=message))
    for code, which, cause in (
        ("no_jackknife", missing, "it is missing or infinite for some folds"),
        ("not_smooth", rough, "it moves in jumps or not at all, as a maximum or a median can"),
    ):
        if which.any():
            listed = list_some(name for name, flag in zip(names, which, strict=True) if flag)
            notes.append(Note(code=code, message=f"There is no interval for {listed}: {cause}."))
    return notes
