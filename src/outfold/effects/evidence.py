"""What the training rows say about a model's terms. With the fit, it is all that is shown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from outfold.arrays import Vector
from outfold.effects.additive import Additive, Summand
from outfold.effects.grids import Cells
from outfold.effects.survey import Expected, Request, Survey
from outfold.effects.uncertainty import Uncertainty
from outfold.engine.fitted import Fitted
from outfold.solvers.covariance import Covariance

MOST_PROFILES_SHOWN = 30
MOST_TERMS_KEPT = 500
"""A model of more terms is saved or pickled without its evidence."""
NOT_KEPT = "a saved or partitioned run keeps them only for its leading models"


@dataclass(frozen=True, eq=False)
class Evidence:
    """The grid of each of the rating ``tables`` by its name, and of each of the ``profiles``.

    ``expected`` has the weighted prediction in each profile's cells, if it was kept.
    ``uncertainties`` has that of each part of the model, or why it has none, for intervals at a
    ``level``. ``folds`` are the fits to the folds' training rows. ``balance`` is the training
    rows' actual over expected, if the response has a positive total and the run kept it.
    """

    tables: Mapping[str, Cells]
    profiles: tuple[Cells, ...]
    expected: tuple[Vector, ...]
    uncertainties: tuple[Uncertainty | str, ...]
    folds: tuple[Fitted, ...]
    level: float
    balance: float | None = None

    def bare(self) -> "Evidence":
        """Return only what prices need."""
        lacking = (NOT_KEPT,) * len(self.uncertainties)
        return replace(self, expected=(), uncertainties=lacking, folds=())


@dataclass(frozen=True, eq=False)
class Subject:
    """A model to gather evidence on. Without ``covariances``, only what prices need is gathered."""

    fitted: Fitted
    model: Additive
    covariances: Callable[[], Sequence[Covariance | str]] | None = None
    folds: tuple[Fitted, ...] = ()


def tables_of(model: Additive) -> dict[str, list[Summand]]:
    """Return the summands of each rating table, by its name.

    A product's two terms of one text share a table. The flag of a filled column joins the
    column's own table.
    """
    tables: dict[str, list[Summand]] = {}
    for summand in model.active:
        host = summand
        if summand.is_flag:
            alone = (one for one in model.reading(summand.columns) if len(one.columns) == 1)
            host = next((one for one in alone if not one.is_flag), summand)
        tables.setdefault(host.label, []).append(summand)
    return tables


def profiles_of(model: Additive) -> list[tuple[str, ...]]:
    """Return the sets of columns to show together: each term's, unless a wider term has them."""
    sets: dict[frozenset[str], tuple[str, ...]] = {}
    for summand in model.active:
        sets.setdefault(frozenset(summand.columns), summand.columns)
    return [
        columns
        for held, columns in sets.items()
        if not any(held < set(other.columns) for other in model.by_column[columns[0]])
    ]


def largest_profiles(model: Additive, survey: Survey, count: int) -> list[tuple[str, ...]]:
    """Return the profiles, or of more than ``count``, those whose terms vary most over the rows."""
    if len(profiles := profiles_of(model)) <= count:
        return profiles
    rows = survey.sample.take(slice(None, None, len(survey.sample) // 500 + 1))
    sizes = {summand: summand.values(summand.at(rows)).std() for summand in model.active}
    order = np.argsort([-sum(sizes[one] for one in model.reading(names)) for names in profiles])
    return [profiles[at] for at in np.sort(order[:count])]


def gather(
    survey: Survey, subjects: Sequence[Subject], level: float, most_profiles: int | None = None
) -> list[Evidence]:
    """Return each subject's evidence, in a few passes that they share.

    With ``most_profiles``, it covers only the columns of that many.
    """
    wishes = [_requests(subject.model, survey, most_profiles) for subject in subjects]
    survey.cells([one for tables, profiles in wishes for one in (*tables.values(), *profiles)])
    bare = [
        Evidence(
            dict(zip(tables, survey.cells([*tables.values()]), strict=True)),
            tuple(survey.cells(profiles)),
            (),
            (NOT_KEPT,) * len(subject.model.parts),
            (),
            level,
        )
        for subject, (tables, profiles) in zip(subjects, wishes, strict=True)
    ]
    summands = (summand for subject in subjects for summand in subject.model.summands)
    columns = dict.fromkeys(name for summand in summands for name in summand.columns)
    fits = [
        (subject.fitted, () if subject.covariances is None else evidence.profiles)
        for subject, evidence in zip(subjects, bare, strict=True)
    ]
    return [*map(_completed, bare, subjects, survey.expected(fits, columns))]


def _completed(bare: Evidence, subject: Subject, expected: Expected) -> Evidence:
    """Return the evidence with its balance and, if the subject has covariances, all the rest."""
    evidence = replace(bare, expected=expected.in_cells, balance=expected.balance)
    if subject.covariances is None:
        return evidence
    uncertainties = (_uncertainty(covariance, bare.level) for covariance in subject.covariances())
    return replace(evidence, uncertainties=tuple(uncertainties), folds=subject.folds)


def _uncertainty(covariance: Covariance | str, level: float) -> Uncertainty | str:
    if isinstance(covariance, str):
        return covariance
    if not np.isfinite(covariance.matrix).all():
        return "its covariance is not finite"
    return Uncertainty.of(covariance, level)


def _requests(
    model: Additive, survey: Survey, most_profiles: int | None
) -> tuple[dict[str, Request], list[Request]]:
    profiles = largest_profiles(model, survey, most_profiles or len(model.active))
    needed = {
        name for columns in profiles for one in model.reading(columns) for name in one.columns
    }
    tables = {
        label: Request(summands[0].columns, summands, steps=True)
        for label, summands in tables_of(model).items()
        if needed.intersection(summands[0].columns)
    }
    return tables, [Request(columns, model.reading(columns)) for columns in profiles]
