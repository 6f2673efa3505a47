"""The options of a study: one name each, for the command, the study file and Python."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any, TypeAlias, TypedDict

from outfold.data.files import ReadOptions
from outfold.errors import OutfoldError, suggest
from outfold.formula.arguments import one_of, real_number, whole_number, yes_or_no

FilePath: TypeAlias = str | PathLike[str]

_ELSEWHERE = {"cv": "folds", "groups": "group", "sample_weight": "weight", "weights": "weight"}
_ELSEWHERE |= {"scoring": "loss", "n_jobs": "jobs", "random_state": "seed"}


class Keywords(TypedDict, total=False):
    """The keywords of ``cross_validate``. A role is a column's name, or its values."""

    family: str | None
    weight: Any
    exposure: Any
    group: Any
    time: Any
    where: str | None
    missing: str
    folds: Any
    repeats: int | None
    seed: int
    loss: Any
    method: str
    ordered: bool
    baseline: str | None
    interval: str | None
    level: float
    jobs: int
    dask: Any
    progress: bool | None
    predictions: FilePath | None
    report: FilePath | None
    out: FilePath | None
    sheet: str | None
    encoding: str | None
    separator: str | None
    decimal: str | None
    date_format: str | None
    header_row: int | None
    totals: str | None
    text: Sequence[str]


@dataclass(frozen=True, eq=False)
class Options:
    """``Keywords`` with their defaults, checked as far as they can be without the data."""

    family: str | None = None
    weight: Any = None
    exposure: Any = None
    group: Any = None
    time: Any = None
    where: str | None = None
    missing: str = "drop"
    folds: Any = None
    repeats: int | None = None
    seed: int = 0
    loss: Any = None
    method: str = "auto"
    ordered: bool = False
    baseline: str | None = None
    interval: str | None = None
    level: float = 0.95
    jobs: int = 1
    dask: Any = None
    progress: bool | None = None
    predictions: FilePath | None = None
    report: FilePath | None = None
    out: FilePath | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        """Return the options, refusing a name that is not one. None means the default."""
        known = Keywords.__annotations__
        for name in keywords.keys() - known.keys():
            raise OutfoldError(
                f"There is no option {name!r}. {suggest(_ELSEWHERE.get(name, name), known)}"
            )
        given = {name: value for name, value in keywords.items() if value is not None}
        reading = {
            own.name: given.pop(own.name) for own in fields(ReadOptions) if own.name in given
        }
        checks: dict[str, Callable[[Any], Any]] = {
            "missing": lambda value: one_of(value, "--missing", ("drop", "fill")),
            "method": lambda value: one_of(value, "--method", ("auto", "refit", "approximate")),
            "seed": lambda value: whole_number(value, "--seed", 0, 2**32 - 1),
            "level": lambda value: real_number(value, "--level", 0.5, 0.9999),
            "ordered": lambda value: yes_or_no(value, "--ordered"),
            "jobs": _jobs,
        }
        checked = {name: checks.get(name, _as_it_is)(value) for name, value in given.items()}
        return cls(**checked, reading=ReadOptions(**reading))


def _as_it_is(value: Any) -> Any:
    return value


def _jobs(value: Any) -> int:
    if value == -1:
        import joblib

        return int(joblib.cpu_count())
    return whole_number(value, "--jobs", 1, 512)
