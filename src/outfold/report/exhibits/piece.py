"""Some held-out rows with their predictions: all of a study's, or one partition's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from outfold.arrays import Integers, Vector
from outfold.data.columns import Column
from outfold.data.dataset import Dataset

_LARGEST_SCORE = 1e30
"""A class that a fit never saw has an infinite score, which no bin could hold."""


@dataclass(frozen=True, eq=False)
class Piece:
    """An entry is one held-out row of one split, and a row's entries are all in one piece.

    ``rows`` gives each entry's position in ``data``. ``predicted`` holds, for at least the featured
    models, a mean for each entry (a rate, under exposure) or a row of probabilities. If the rows
    were ``resampled``, a row's weight is shared among its entries. ``scores`` has the decision
    function of each classifier without probabilities, and each given score.
    """

    data: Dataset
    rows: Integers
    splits: Integers
    predicted: Mapping[str, Vector]
    resampled: bool = False
    scores: Mapping[str, Vector] = field(default_factory=dict)

    @cached_property
    def observed(self) -> Vector:
        """Each entry's response."""
        return self.data.response[self.rows]

    @cached_property
    def weight(self) -> Vector:
        """Each entry's weight, which includes its exposure."""
        weight = self.data.weight[self.rows]
        return weight * self.counts if self.resampled else weight

    @cached_property
    def counts(self) -> Vector:
        """How much of a row each entry counts as."""
        if self.resampled:
            return np.asarray(1 / np.bincount(self.rows)[self.rows])
        return np.ones(len(self.rows))

    @cached_property
    def units(self) -> Integers | None:
        """Each entry's group or row, if several entries can share one."""
        if self.data.group is not None:
            return self.data.group[self.rows]
        return self.rows if np.bincount(self.rows).max(initial=0) > 1 else None

    @cached_property
    def by_split(self) -> dict[int, Integers]:
        """The entries of each split that has any. Meant for splits that are few."""
        sizes = np.bincount(self.splits)
        order = np.argsort(self.splits.astype(np.min_scalar_type(len(sizes))), kind="stable")
        parts = np.split(order, np.cumsum(sizes)[:-1])
        return {split: at for split, at in enumerate(parts) if len(at)}

    def column(self, name: str) -> Column:
        """Return each entry's value of a predictor, the exposure or the time."""
        data = self.data
        roles = {data.roles.exposure: data.features.exposure, data.roles.time: data.time}
        values = roles.get(name)
        return (data.features.columns[name] if values is None else values)[self.rows]

    def ordering(self, model: str) -> Vector:
        """Return what a model sorts the entries by: its scores if it has any, made finite."""
        scores = self.scores.get(model)
        if scores is None or np.isnan(scores).any():
            return self.predicted[model]
        return np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)

    def with_means(self, models: Iterable[str]) -> list[str]:
        """Return those of the models that predict a mean or probabilities, and not only scores."""
        return [name for name in models if name not in self.scores]

    def of_class(self, label: int) -> "Piece":
        """Return the piece with one class of several as the event."""
        data = replace(self.data, response=(self.data.response == label).astype(np.float64))
        chances = {name: predicted[:, label] for name, predicted in self.predicted.items()}
        return replace(self, data=data, predicted=chances)
