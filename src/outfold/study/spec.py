"""What was asked: the models, the data, the response and the options, as they were typed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from outfold.options.study import Options

SAVED, RECALIBRATED, REFITTED = "saved", "recalibrated", "refitted"
"""The candidates of a study that checks a finished model on new rows."""
SET_BY_VALIDATE = ("baseline", "ordered")
"""The options that such a study does not take."""


@dataclass(frozen=True)
class Promise:
    """What an earlier run found of its ``model``, which this study is to check.

    ``figures`` has each metric's ``value``, ``lower`` and ``upper``, and ``notes`` say which of
    that run's options could not apply.
    """

    model: str
    figures: Mapping[str, Mapping[str, float | None]]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class StudySpec:
    """The arguments of ``cross_validate``, however they arrived.

    The Python functions, the command, a study file and a saved run's record each make one, and
    ``plan_study`` takes it. To ask a related question, ``replace`` the models or the data, or call
    ``with_options``. Nothing is read or checked until it is needed.

    >>> spec = StudySpec(["y ~ x"], "cars.csv", keywords={"folds": 5, "seed": 1})
    >>> spec.with_options(folds=None, group="maker").arguments()
    {'models': ['y ~ x'], 'data': 'cars.csv', 'y': None, 'seed': 1, 'group': 'maker'}
    """

    models: Any
    data: Any
    y: Any = None
    keywords: Mapping[str, Any] = field(default_factory=dict)
    """The options, in the order in which they were given. None means an option's default."""
    promise: Promise | None = None
    """What ``validate`` asks the study to check."""

    @cached_property
    def options(self) -> Options:
        """The keywords with their defaults, checked as far as they can be without the data."""
        return Options.of(self.keywords)

    @property
    def lacks_models(self) -> bool:
        """Whether no model was given, so that the standard ones are to be compared."""
        return self.models is None or (isinstance(self.models, list | dict) and not self.models)

    @property
    def given(self) -> dict[str, Any]:
        """The keywords that have a value."""
        return {name: value for name, value in self.keywords.items() if value is not None}

    def with_options(self, **changes: Any) -> Self:
        """Return the spec with other options. None removes one."""
        return replace(self, keywords=self.given | changes)

    def options_changed_from(self, original: "StudySpec") -> list[str]:
        """Return, in alphabetical order, the options that were set or removed since then."""
        before, after = original.given, self.given
        return sorted(name for name in before | after if before.get(name) is not after.get(name))

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for ``cross_validate``."""
        return {"models": self.models, "data": self.data, "y": self.y, **self.given}
