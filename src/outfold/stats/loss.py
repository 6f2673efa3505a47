"""The losses by which models are scored. Lower is better."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlog1py, xlogy

from outfold.arrays import Vector
from outfold.errors import ModelError, suggest
from outfold.solvers.families import FAMILIES, Family

CLASS_LOSSES = ("log_loss", "brier", "error")
LOSSES = ("mse", "rmse", "mae", "pinball", *CLASS_LOSSES, *FAMILIES)


@dataclass(frozen=True)
class Loss:
    """A loss per row. Its weighted mean, passed through ``finish``, is the reported figure."""

    kind: str
    family: Family | None = None
    quantile: float | None = None
    function: Callable[[Vector, Vector], Any] | None = None

    @classmethod
    def of_family(cls, family: Family) -> "Loss":
        """Return the family's mean deviance: Poisson's, if theta is fitted in each fold."""
        if family.power == 0:
            return cls("mse", Family())
        return cls("deviance", Family("poisson") if family.fits_theta else family)

    @classmethod
    def named(cls, name: str, parameter: float | None = None) -> "Loss":
        """Return the loss with the given name."""
        if name in ("auc", "roc_auc", "gini"):
            raise ModelError(
                f"{name} is not a loss per row, and is reported beside the loss. Rank by log_loss "
                "or by the family's deviance."
            )
        if name not in LOSSES:
            raise ModelError(f"There is no loss {name!r}. {suggest(name, LOSSES)}")
        if name in FAMILIES:
            return cls.of_family(Family(name, parameter))
        if name == "pinball":
            if parameter is None or not 0 < parameter < 1:
                raise ModelError("pinball needs a quantile between 0 and 1, as in pinball(0.9).")
            return cls(name, quantile=parameter)
        if parameter is not None:
            raise ModelError(f"The loss {name} takes no parameter. Write just {name}.")
        if name == "mae":
            return cls(name, quantile=0.5)
        return cls(name, Family() if name in ("mse", "rmse") else None)

    def __str__(self) -> str:
        if self.function is not None:
            return str(getattr(self.function, "__name__", "custom")).strip("<>")
        if self.kind == "deviance":
            return str(self.family)
        return f"pinball({self.quantile:g})" if self.kind == "pinball" else self.kind

    @property
    def title(self) -> str:
        """The loss in words."""
        if self.kind == "deviance":
            name = str(self.family).replace("_", " ").replace("gaussian", "Gaussian")
            return (
                f"mean {name.replace('poisson', 'Poisson').replace('tweedie', 'Tweedie')} deviance"
            )
        return {
            "mse": "mean squared error",
            "rmse": "root mean squared error",
            "mae": "mean absolute error",
            "log_loss": "log loss",
            "brier": "Brier score",
            "error": "share misclassified",
        }.get(self.kind, f"mean {self} loss")

    def finish(self, mean: Any) -> Any:
        """Return the reported figure for a mean loss. Pool first, then take any root."""
        return np.sqrt(mean) if self.kind == "rmse" else mean

    def is_deviance_of(self, family: Family) -> bool:
        """Return whether the loss of a row is its deviance in ``family``."""
        own = self.family
        return own is not None and (own.power == family.power is not None or own == family)

    def mean(self, observed: Vector, predicted: Vector, weight: Vector) -> float:
        """Return the weighted mean loss, before ``finish``."""
        with np.errstate(all="ignore"):
            # Not a dot product: BLAS would leave threads spinning beside the next fit.
            return float(np.einsum("i,i", weight, self.per_row(observed, predicted)) / weight.sum())

    def per_row(self, observed: Vector, predicted: Vector) -> Vector:
        """Return each row's loss. A matrix of predictions holds a probability for each class."""
        if self.function is not None:
            return self._of_function(self.function, observed, predicted)
        if self.family is not None:
            return self.family.deviance(observed, predicted)
        if self.quantile is not None:
            miss = observed - predicted
            if self.kind == "mae":
                return np.abs(miss)
            return np.maximum(self.quantile * miss, (self.quantile - 1) * miss)
        with np.errstate(all="ignore"):
            if predicted.ndim == 2:
                return self._of_classes(observed.astype(np.intp), predicted)
            return self._of_events(observed, predicted)

    def _of_events(self, share: Vector, chance: Vector) -> Vector:
        if self.kind == "brier":
            return share * (1 - chance) ** 2 + (1 - share) * chance**2
        if self.kind == "error":
            # A tie is a coin toss, so that neither rounding nor the labels' order decides it.
            return np.where(np.abs(chance - 0.5) < 1e-9, 0.5, np.abs(share - (chance > 0.5)))
        losses = -xlogy(share, chance) - xlog1py(1 - share, -chance)
        return np.where((chance < 0) | (chance > 1), np.inf, losses + 0.0)

    def _of_classes(self, labels: Any, chances: Vector) -> Vector:
        own: Vector = chances[np.arange(len(labels)), labels]
        if self.kind == "brier":
            return np.asarray(np.square(chances).sum(axis=1) - 2 * own + 1)
        if self.kind == "error":
            top = chances.max(axis=1)
            return np.asarray(1 - (own == top) / (chances == top[:, None]).sum(axis=1))
        return 0.0 - np.log(own)

    def _of_function(
        self, function: Callable[[Vector, Vector], Any], observed: Vector, predicted: Vector
    ) -> Vector:
        try:
            with np.errstate(all="ignore"):
                losses = np.asarray(function(observed.copy(), predicted.copy()), dtype=np.float64)
        except Exception as error:
            raise ModelError(
                f"The loss function {self} raised {type(error).__name__}: {error}. It must take "
                "arrays (observed, predicted) and return a number for each row."
            ) from error
        if losses.shape != observed.shape:
            raise ModelError(
                f"The loss function {self} returned shape {losses.shape} for {len(observed):,} "
                "rows. It must return one loss per row, not their mean."
            )
        return np.where(np.isnan(losses) | np.isneginf(losses), np.inf, losses)
