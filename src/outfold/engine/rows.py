"""A study's rows as chunks whose sums add: one chunk in memory, or many on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from outfold.data.dataset import Dataset, Features
from outfold.folds.folds import Folds
from outfold.folds.scheme import Scheme
from outfold.metrics.metric import Metric
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula

Merge: TypeAlias = Callable[[Any, Any], Any]
Lines: TypeAlias = Mapping[str, Any]
"""Arrays of one length, by name. That under ``KEY`` says which lines belong together."""
KEY = "key"
_PREDICTIONS_PER_PASS = 12
"""How many predictions of each row a pass may hold, which bounds a worker's memory."""
_FEW_ROWS = 256  # The most that ``Rows.few`` returns.


def add(first: Any, second: Any) -> Any:
    """Return the sum of two results: arrays or objects that add, or collections of them."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple | list):
        sums = [add(*pair) for pair in zip(first, second, strict=True)]
        return tuple(sums) if isinstance(first, tuple) else sums
    if isinstance(first, dict):
        return {key: add(first.get(key), second.get(key)) for key in first | second}
    with np.errstate(all="ignore"):
        return first + second


class ReadsColumns(ABC):
    """A step for ``Rows.derive`` that needs some predictors, whichever a pass asks for."""

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The predictors that it reads."""


class Rows(ABC):
    """Whatever reads rows does so through ``reduce``, and so works wherever they are.

    ``sample`` holds some of them, or all if they are ``in_memory``, and ``size`` counts them.
    What this class allows holds for any number of chunks. ``MemoryRows`` allows more.
    """

    sample: Dataset
    size: int
    in_memory: ClassVar[bool]
    can_refit: ClassVar[bool] = False
    """Whether a model can be handed its training rows. If not, a declined split has failed."""
    keeps_predictions: ClassVar[bool] = False
    """Whether each row's predictions are kept. If not, fits are, and each pass predicts again."""

    @property
    def groups_span_chunks(self) -> bool:
        """Whether a group's rows may lie in several chunks, so that it needs ``reduce_by_key``."""
        return self.sample.group is not None

    def can_score(self, metric: Metric) -> bool:
        """Return whether ``reduce`` gives the metric's sums. A ranking needs all rows at once."""
        return metric.adds

    def in_passes(self, models: Sequence[int], repeats: int) -> list[Sequence[int]]:
        """Return the models in batches, each of whose predictions one pass can hold."""
        size = max(_PREDICTIONS_PER_PASS // repeats, 1)
        return [models[start : start + size] for start in range(0, len(models), size)]

    @property
    @abstractmethod
    def catalogue(self) -> Features:
        """Rows that show every level, and every value of a term that differs by fold."""

    @abstractmethod
    def reduce(
        self,
        columns: Iterable[str],
        function: Callable[..., Any],
        *arguments: Any,
        merge: Merge = add,
    ) -> Any:
        """Return the sum of ``function(chunk, *arguments)``. Chunks hold at least ``columns``."""

    @abstractmethod
    def reduce_by_key(
        self,
        columns: Iterable[str],
        tabulate: Callable[[Dataset], Lines],
        summarise: Callable[[Lines], Any],
    ) -> Any:
        """Return the sum of ``summarise`` over tables that each hold all the lines of some keys."""

    @abstractmethod
    def derive(self, step: Callable[[Dataset], Dataset]) -> "Rows":
        """Return the rows that ``step`` makes of each chunk: a subset, or with another target."""

    def few(self, columns: Iterable[str]) -> Dataset:
        """Return a few typical rows."""
        if len(self.sample) <= _FEW_ROWS:
            return self.sample
        step = len(self.sample) // _FEW_ROWS + 1
        return self.sample.select(columns).take(slice(None, None, step))

    @abstractmethod
    def folds(self, scheme: Scheme, seed: int) -> Folds:
        """Return folds of these rows."""

    @abstractmethod
    def encoder(self, formula: Formula) -> Encoder:
        """Return the formula's encoder, as all these rows settle it."""


class MemoryRows(Rows):
    """Rows that are all at hand. Their one chunk shares out its own work among threads."""

    in_memory = True
    can_refit = True
    keeps_predictions = True

    def __init__(self, data: Dataset) -> None:
        self.sample, self.size = data, len(data)

    @property
    def groups_span_chunks(self) -> bool:
        return False

    def can_score(self, metric: Metric) -> bool:
        return True

    def in_passes(self, models: Sequence[int], repeats: int) -> list[Sequence[int]]:
        return [models] if models else []

    @property
    def catalogue(self) -> Features:
        return self.sample.features

    def reduce(
        self,
        columns: Iterable[str],
        function: Callable[..., Any],
        *arguments: Any,
        merge: Merge = add,
    ) -> Any:
        return function(self.sample, *arguments)

    def reduce_by_key(
        self,
        columns: Iterable[str],
        tabulate: Callable[[Dataset], Lines],
        summarise: Callable[[Lines], Any],
    ) -> Any:
        return summarise(tabulate(self.sample))

    def derive(self, step: Callable[[Dataset], Dataset]) -> "MemoryRows":
        return MemoryRows(step(self.sample))

    def folds(self, scheme: Scheme, seed: int) -> Folds:
        return scheme.checked_folds(self.sample, seed)

    def encoder(self, formula: Formula) -> Encoder:
        return Encoder.learn(formula, self.sample.features)[0]
