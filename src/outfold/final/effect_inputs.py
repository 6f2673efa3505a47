"""What effects need besides the fit: tallied grids, the covariance, and which are collinear."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.base.errors import list_some
from outfold.base.reasons import Unavailable
from outfold.engine.additive import Additive, Summand
from outfold.engine.fitted import Fitted
from outfold.final.grids import GridCells
from outfold.final.tallies import Expected, GridRequest, GridTallies
from outfold.inference.intervals import quantile
from outfold.solvers.solution import Covariance

MOST_PROFILES_SHOWN = 30  # Bounds the size of the exhibit. A fitted model's own effects have all.
MOST_TERMS_KEPT = 500
"""A model of more terms is saved or pickled without what its effects need."""
NOT_KEPT = Unavailable("a saved or partitioned run keeps them only for its leading models")

_WIDEST_IN_DOUBLE_PRECISION = 200  # A wider root is kept in half the bytes, to bound a saved run.
_MOST_CELLS = 4_000_000  # Bounds the memory of one product of contrasts and a root.

_MOST_EXPLAINED = 0.98  # A variance inflation of 50, which makes an interval seven times as wide.
_SAMPLE_ROWS = 2_000  # Far more than the columns compared, so that chance explains little.
_RIDGE = 1e-12  # Lets the correlations of exact copies be inverted.


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """``root @ root.T`` is the covariance, and an interval reaches ``reach`` standard errors out.

    One row or group determines the directions in ``alone`` by itself, so that nothing shows how
    they vary. ``usual`` is each coefficient's variance if the family's is true, to judge them by.
    """

    root: np.ndarray
    alone: np.ndarray
    usual: Vector
    reach: float

    @classmethod
    def of(cls, covariance: Covariance, level: float) -> "Uncertainty":
        """Return the uncertainty for intervals at a level."""
        usual, reach = covariance.inverse.diagonal().copy(), quantile(level, covariance.df)
        return cls(_root(covariance.matrix), _root(covariance.alone), usual, reach)

    def half_widths(self, contrasts: Any) -> Vector:
        """Return half the width of the interval of each of the ``contrasts``.

        They are the rows of a sparse matrix, which multiplies the coefficients. One that rests on a
        single row or group gets NaN.
        """
        step, widths = _MOST_CELLS // max(len(self.root), 1), []
        for start in range(0, contrasts.shape[0], step):
            batch = contrasts[start : start + step]
            variance, alone = (np.square(batch @ root).sum(1) for root in (self.root, self.alone))
            is_alone = alone > 1e-9 * (batch.power(2) @ self.usual)
            widths.append(np.where(is_alone, np.nan, self.reach * np.sqrt(variance)))
        return np.concatenate(widths)


@dataclass(frozen=True, eq=False)
class EffectInputs:
    """The grid of each of the rating ``tables`` by its name, and of each of the ``profiles``.

    ``expected`` has the weighted prediction in each profile's cells, if it was kept.
    ``uncertainties`` has that of each part of the model, or why it has none, for intervals at a
    ``level``. ``folds`` are the fits to the folds' training rows. ``balance`` is the training
    rows' actual over expected, if the response has a positive total and the run kept it.
    """

    tables: Mapping[str, GridCells]
    profiles: tuple[GridCells, ...]
    expected: tuple[Vector, ...]
    uncertainties: tuple[Uncertainty | Unavailable, ...]
    folds: tuple[Fitted, ...]
    level: float
    balance: float | None = None

    def bare(self) -> "EffectInputs":
        """Return only what prices need."""
        lacking = (NOT_KEPT,) * len(self.uncertainties)
        return replace(self, expected=(), uncertainties=lacking, folds=())


@dataclass(frozen=True, eq=False)
class ModelToTabulate:
    """A fit and its sum of terms. Without ``covariances``, only what prices need is gathered."""

    fitted: Fitted
    model: Additive
    covariances: Callable[[], Sequence[Covariance | Unavailable]] | None = None
    folds: tuple[Fitted, ...] = ()


def tables_of(model: Additive) -> dict[str, list[Summand]]:
    """Return the summands of each rating table, by its name.

    A product's two terms of one text share a table. The flag of a filled column joins the
    column's own table.
    """
    tables: dict[str, list[Summand]] = {}
    for summand in model.active:
        owner = summand
        if summand.is_flag:
            alone = (
                candidate
                for candidate in model.reading(summand.columns)
                if len(candidate.columns) == 1
            )
            owner = next((candidate for candidate in alone if not candidate.is_flag), summand)
        tables.setdefault(owner.label, []).append(summand)
    return tables


def profiles_of(model: Additive) -> list[tuple[str, ...]]:
    """Return the sets of columns to show together: each term's, unless a wider term has them."""
    sets: dict[frozenset[str], tuple[str, ...]] = {}
    for summand in model.active:
        sets.setdefault(frozenset(summand.columns), summand.columns)
    return [
        columns
        for held, columns in sets.items()
        if not any(held < set(summand.columns) for summand in model.shown_on(columns))
    ]


def largest_profiles(model: Additive, tallies: GridTallies, count: int) -> list[tuple[str, ...]]:
    """Return the profiles, or of more than ``count``, those whose terms vary most over the rows."""
    if len(profiles := profiles_of(model)) <= count:
        return profiles
    rows = tallies.sample.take(slice(None, None, len(tallies.sample) // 500 + 1))
    sizes = {summand: summand.values(summand.at(rows)).std() for summand in model.active}
    order = np.argsort(
        [-sum(sizes[summand] for summand in model.shown_on(names)) for names in profiles]
    )
    return [profiles[position] for position in np.sort(order[:count])]


def gather(
    tallies: GridTallies,
    subjects: Sequence[ModelToTabulate],
    level: float,
    most_profiles: int | None = None,
) -> list[EffectInputs]:
    """Return what each model's effects need, in a few passes over the rows that they share.

    With ``most_profiles``, it covers only the columns of that many.
    """
    requests = [_requests(subject.model, tallies, most_profiles) for subject in subjects]
    tallies.cells(
        [request for tables, profiles in requests for request in (*tables.values(), *profiles)]
    )
    bare = [
        EffectInputs(
            dict(zip(tables, tallies.cells([*tables.values()]), strict=True)),
            tuple(tallies.cells(profiles)),
            (),
            (NOT_KEPT,) * len(subject.model.parts),
            (),
            level,
        )
        for subject, (tables, profiles) in zip(subjects, requests, strict=True)
    ]
    summands = (summand for subject in subjects for summand in subject.model.summands)
    columns = dict.fromkeys(name for summand in summands for name in summand.columns)
    fits = [
        (subject.fitted, () if subject.covariances is None else effect_inputs.profiles)
        for subject, effect_inputs in zip(subjects, bare, strict=True)
    ]
    return [*map(_completed, bare, subjects, tallies.expected(fits, columns))]


def _completed(bare: EffectInputs, subject: ModelToTabulate, expected: Expected) -> EffectInputs:
    """Return the inputs with their balance and, if the model has covariances, all the rest."""
    effect_inputs = replace(bare, expected=expected.in_cells, balance=expected.balance)
    if subject.covariances is None:
        return effect_inputs
    uncertainties = (_uncertainty(covariance, bare.level) for covariance in subject.covariances())
    return replace(effect_inputs, uncertainties=tuple(uncertainties), folds=subject.folds)


def _uncertainty(covariance: Covariance | Unavailable, level: float) -> Uncertainty | Unavailable:
    if isinstance(covariance, Unavailable):
        return covariance
    if not np.isfinite(covariance.matrix).all():
        return Unavailable("its covariance is not finite")
    return Uncertainty.of(covariance, level)


def _requests(
    model: Additive, tallies: GridTallies, most_profiles: int | None
) -> tuple[dict[str, GridRequest], list[GridRequest]]:
    """Return the grids to tally: that of each rating table by its name, and of each profile."""
    profiles = largest_profiles(model, tallies, most_profiles or len(model.active))
    needed = {
        name
        for columns in profiles
        for summand in model.reading(columns)
        for name in summand.columns
    }
    tables = {
        label: GridRequest(summands[0].columns, summands, steps=True)
        for label, summands in tables_of(model).items()
        if needed.intersection(summands[0].columns)
    }
    return tables, [GridRequest(columns, model.shown_on(columns)) for columns in profiles]


def _root(covariance: Matrix) -> np.ndarray:
    """Return a Cholesky factor with a column for each dimension in which anything varies."""
    from scipy.linalg.lapack import dpstrf

    scale = np.sqrt(np.maximum(covariance.diagonal(), 0))
    if not scale.any():
        return np.zeros((len(scale), 0))
    unit = np.where(scale > 0, scale, 1)
    factor, order, rank, _ = dpstrf(covariance / unit / unit[:, None], lower=True)
    root = np.zeros((len(scale), rank))
    root[order - 1] = np.tril(factor)[:, :rank]
    root *= scale[:, None]
    return root if len(root) <= _WIDEST_IN_DOUBLE_PRECISION else root.astype(np.float32)


def collinear_columns(model: Additive, tallies: GridTallies) -> list[str]:
    """Return the columns whose own effect is, over the rows, nearly a blend of the others'."""
    rows = tallies.sample.take(slice(None, None, len(tallies.sample) // _SAMPLE_ROWS + 1))
    effects = {}
    for columns in largest_profiles(model, tallies, MOST_PROFILES_SHOWN):
        if len(columns) == 1:
            effect = np.zeros(len(rows))
            for summand in model.shown_on(columns):
                effect += summand.values(summand.at(rows))
            if np.isfinite(effect).all() and np.ptp(effect) > 0:
                effects[columns[0]] = effect
    if len(effects) < 2:
        return []
    correlations = np.corrcoef(list(effects.values())) + _RIDGE * np.eye(len(effects))
    explained = 1 - 1 / np.linalg.inv(correlations).diagonal()
    return [name for name, share in zip(effects, explained, strict=True) if share > _MOST_EXPLAINED]


def describe_collinear(model_name: str, columns: list[str]) -> str:
    """Return a note for the reader of a model's effects."""
    return (
        f"Some predictors of {model_name!r} are nearly collinear, so the data can hardly tell "
        f"their effects apart: {list_some(columns)}. Those effects can be huge and cancel each "
        "other, so do not read them one at a time. The CV error is still valid. To get effects "
        "that you can read, drop some of these predictors."
    )
