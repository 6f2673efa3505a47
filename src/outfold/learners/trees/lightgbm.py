"""``lightgbm``: fits with the family's objective, on top of offsets or of another model."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import special

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.base.errors import FitError, ModelError
from outfold.data.dataset import Dataset, Features
from outfold.data.target import TargetKind
from outfold.engine.fitted import Fitted, Remark
from outfold.engine.learner import Learner, Setting
from outfold.learners.external.inputs import InputLayout, MatrixInputs
from outfold.learners.external.learner import FitInputs, Trained, take_rows
from outfold.learners.trees.boosting import BoosterLearner, TreeSize
from outfold.learners.trees.lightgbm_options import LARGEST_INTEGER, option_units
from outfold.learners.trees.units import ResponseKind, ResponseUnits
from outfold.metrics.checks import require_one_number
from outfold.solvers.objective import Link
from outfold.terms.formula import Formula

_ROW_WISE_UP_TO = 100  # Columns. Either way gives the same trees; unset, LightGBM times both.
_LEAST_SHARE = 1e-9  # Of the mean response. It keeps the link of a prediction of zero finite.
_SATURATED_LOGIT = 40  # Beyond it, a probability is 0 or 1 to double precision.
_TINY = 1e-20  # LightGBM reads a predictor below 1e-35 as zero.


@cache
def lightgbm_release() -> str:
    """Return LightGBM's version, or say how to install it."""
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise ModelError(
            f"lightgbm() needs LightGBM, which cannot be loaded ({error}). "
            "Install it with pip install 'outfold[lightgbm]', or use boost()."
        ) from None
    return str(lightgbm.__version__)


@dataclass(frozen=True, eq=False)
class _MarginRows:
    """A matrix, with the margin on the link scale from which each row's boosting starts."""

    matrix: Matrix
    margin: Matrix | None

    def __getitem__(self, rows: Integers) -> "_MarginRows":
        margin = None if self.margin is None else self.margin[rows]
        return _MarginRows(take_rows(self.matrix, rows), margin)


@dataclass(frozen=True, eq=False)
class _MarginInputs:
    """``floor`` is the least mean taken from ``start``, which may predict zero."""

    columns: MatrixInputs
    link: Link
    start: Fitted | None
    floor: float

    @property
    def layout(self) -> InputLayout:
        return self.columns.layout

    def make(self, rows: Features) -> tuple[_MarginRows, tuple[Remark, ...]]:
        matrix, remarks = self.columns.make(rows)
        margin = self.columns.encoder.encode(rows).offset
        if self.start is not None:
            started = self._margin(self.start.predict(rows).values)
            margin = started if margin is None else margin + started
        return _MarginRows(matrix, margin), remarks

    def _margin(self, means: Vector) -> Vector:
        if not np.isfinite(means).all():
            raise FitError("The model in start= predicts values that are not finite. Use another.")
        if self.link.name == "identity":
            return means
        if means.ndim > 1 or self.link.name == "log":
            return np.log(np.maximum(means, self.floor))
        return self.link.predictor(np.clip(means, self.floor, 1 - self.floor))


@dataclass(frozen=True, eq=False)
class _Predictor:
    """``booster`` was fitted in ``units``, and ``intercept`` joins any margin in them."""

    booster: Any
    link: Link
    units: ResponseUnits
    intercept: float
    column_scales: Vector | None

    def __call__(self, X: _MarginRows) -> Matrix:
        matrix = X.matrix if self.column_scales is None else X.matrix / self.column_scales
        margin = self.booster.predict(matrix, raw_score=True, num_threads=1)
        if X.margin is not None:
            margin += _standard_margin(X.margin, self.units) + self.intercept
        if margin.ndim > 1:
            return np.asarray(special.softmax(margin, axis=1))
        return self.units.restore(self.link.mean(margin))

    def in_own_unit(self, *, has_margin: bool) -> Any:
        """Return a copy of the booster whose leaves are in the response's own unit."""
        booster, (factor, shift) = copy.deepcopy(self.booster), self.units.of_margins()
        for tree, described in enumerate(booster.dump_model()["tree_info"]):
            # The first tree holds the level of the response, unless the margin does.
            level = shift if tree == 0 and not has_margin else 0.0
            for leaf in range(described["num_leaves"]):
                output = booster.get_leaf_output(tree, leaf)
                booster.set_leaf_output(tree, leaf, output * factor + level)
        return booster


@dataclass(frozen=True, eq=False)
class LightGBMLearner(BoosterLearner):
    """``options`` go by LightGBM's own names. ``release`` is its version, on which fits depend."""

    start: Learner | None
    release: str

    @property
    def title(self) -> str:
        return "lightgbm()"

    @property
    def parts(self) -> Sequence[Learner]:
        return () if self.start is None else (self.start,)

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (self.formula, *(formula for part in self.parts for formula in part.formulas))

    @property
    def handles_gaps(self) -> bool:
        return self.keeps_gaps and all(part.handles_gaps for part in self.parts)

    @property
    def fits_on_threads(self) -> bool:
        return all(part.fits_on_threads for part in self.parts)

    @property
    def link(self) -> Link:
        """The scale on which the trees add up."""
        return Link("identity" if "objective" in self.options else self.family.default_link)

    @property
    def response_kind(self) -> ResponseKind:
        if self.classifies:
            return "unitless"
        if self.link.name != "identity":
            return "positive"
        return "relative" if self.options.get("objective") == "mape" else "real"

    def batch_key(self) -> Hashable | None:
        return (key := super().batch_key()) and (key, self.start)

    def takes_offsets(self) -> bool:
        return True

    def check(self, data: Dataset, setting: Setting) -> None:
        super().check(data, setting)
        if offsets := self.formula.offsets:
            require_one_number("An offset", data, f"Make {offsets[0]} a predictor.")
        if "objective" in self.options and self.classifies:
            raise ModelError("lightgbm() fits classes by log loss. Remove objective.")
        if self.start is not None:
            self.start.check(data, setting)

    def learn_inputs(self, train: Dataset, setting: Setting) -> _MarginInputs:
        columns = MatrixInputs.learn(
            self.formula, train, most_codes=LARGEST_INTEGER, keeps_gaps=self.keeps_gaps
        )
        start = None if self.start is None else self.start.fit(train, setting)
        scale = 1.0 if self.classifies else np.average(train.response, weights=train.weight)
        return _MarginInputs(columns, self.link, start, _LEAST_SHARE * float(scale))

    def matrix_of(self, training: FitInputs) -> Matrix:
        return np.asarray(training.X.matrix)

    def _objective(self, kind: TargetKind) -> dict[str, Any]:
        power = self.family.power
        if not kind.predicts_one_number:
            return {"objective": "multiclass", "num_class": len(kind.classes)}
        if self.classifies:
            return {"objective": "binary" if kind.classes else "cross_entropy"}
        if power == 0:
            return {"objective": "regression"}
        if power is None or power == 1:
            return {"objective": "poisson"}
        if power < 2:
            return {"objective": "tweedie", "tweedie_variance_power": power}
        return {"objective": "gamma"}

    def _settings(
        self,
        training: FitInputs,
        columns: MatrixInputs,
        units: ResponseUnits,
        size: TreeSize | None,
    ) -> dict[str, Any]:
        is_narrow = len(columns.term_of_column) <= _ROW_WISE_UP_TO
        settings = self._objective(training.rows.kind) | {
            "num_threads": 1,
            "force_row_wise" if is_narrow else "force_col_wise": True,
            "verbosity": -1,
            "seed": training.setting.seed % LARGEST_INTEGER,
        }
        if size is not None:
            settings |= {"learning_rate": size.learning_rate, "min_data_in_leaf": size.rows_in_leaf}
            if settings["objective"] == "poisson":  # LightGBM halves the steps of this one.
                settings["learning_rate"] *= 2
            if "max_depth" not in self.options:
                settings["num_leaves"] = size.leaves
        if "bagging_fraction" in self.options:
            settings["bagging_freq"] = 1  # LightGBM's own default turns it off.
        settings |= self.options
        if any(signs := self.monotone_signs(columns)):
            settings["monotone_constraints"] = signs
        else:  # The advanced method reads the constraints, and ends the process if there are none.
            settings.pop("monotone_constraints_method", None)
        return settings | units.convert(self.options, option_units(settings))

    def boost(
        self,
        training: FitInputs,
        inputs: _MarginInputs,
        units: ResponseUnits,
        size: TreeSize | None,
        lengths: Sequence[int],
        watched: FitInputs | None = None,
    ) -> list[Trained]:
        import lightgbm

        if self.link.name == "log" and not training.y.any():
            raise FitError("The response is zero in all its training rows. Use fewer folds.")
        settings = self._settings(training, inputs.columns, units, size)
        if watched is None:
            settings["metric"] = "None"
        intercept = 0.0  # With no margin, LightGBM starts from the mean by itself.
        if self.start is None and training.X.margin is not None:
            offset = _standard_margin(training.X.margin, units)
            intercept = _balancing_intercept(training, offset, self.link)

        column_scales = _tiny_column_scales(training.X.matrix)

        def dataset(rows: FitInputs, reference: Any = None) -> Any:
            margin = rows.X.margin
            return lightgbm.Dataset(
                rows.X.matrix if column_scales is None else rows.X.matrix / column_scales,
                rows.y,
                reference,
                weight=rows.weight,
                init_score=None if margin is None else _standard_margin(margin, units) + intercept,
                categorical_feature=inputs.columns.code_columns,
                params=settings,
            )

        fitting = dataset(training)
        booster = lightgbm.Booster(settings, fitting)

        def as_it_stands(rounds: int) -> Trained:
            on_training = units.restore(_current_means(booster))
            # A booster read back from text holds the trees, and none of the training data.
            trees = lightgbm.Booster(model_str=booster.model_to_string())
            predictor = _Predictor(trees, self.link, units, intercept, column_scales)
            export = partial(predictor.in_own_unit, has_margin=training.X.margin is not None)
            return Trained(trees, predictor, rounds=rounds, on_training=on_training, export=export)

        if watched is not None and self.stopping is not None:
            booster.add_valid(dataset(watched, fitting), "watched")
            return [as_it_stands(_grow_until_no_gain(booster, lengths[0], self.stopping.patience))]
        fits = []
        for rounds in range(1, lengths[-1] + 1):
            booster.update()
            if rounds in lengths:
                fits.append(as_it_stands(rounds))
        return fits


def _grow_until_no_gain(booster: Any, most_rounds: int, patience: int) -> int:
    """Leave the booster at the round that did best on its watched rows, and return that round."""
    best_loss, best_round = np.inf, 1
    for number in range(1, most_rounds + 1):
        booster.update()
        if (loss := booster.eval_valid()[0][2]) < best_loss:
            best_loss, best_round = loss, booster.current_iteration()
        if number - best_round >= patience:
            break
    while booster.current_iteration() > max(best_round, 1):
        booster.rollback_one_iter()
    return max(best_round, 1)


def _current_means(booster: Any) -> Matrix:
    """Return the predictions that the booster holds for its fitted and then its watched rows."""
    by_dataset = []

    def keep(means: Matrix, _: Any) -> tuple[str, float, bool]:
        by_dataset.append(means.copy())
        return "", 0.0, False

    booster.eval_train(keep)
    booster.eval_valid(keep)
    return np.concatenate(by_dataset)


def _tiny_column_scales(matrix: Matrix) -> Vector | None:
    """Return the size of each column that is too small for LightGBM, and else 1; None if all 1."""
    sizes = np.fmax(np.fmax.reduce(matrix, axis=0), -np.fmin.reduce(matrix, axis=0))
    is_tiny = (sizes > 0) & (sizes < _TINY)
    return np.where(is_tiny, sizes, 1.0) if is_tiny.any() else None


def _standard_margin(margin: Matrix, units: ResponseUnits) -> Matrix:
    """Return a margin on the link scale of the standardised response."""
    if units.kind == "positive":
        return np.asarray(margin - np.log(units.scale))
    return (margin - units.centre) / units.scale


def _balancing_intercept(training: FitInputs, offset: Vector, link: Link) -> float:
    """Return the constant that makes the offsets alone predict the training rows' total."""
    from scipy.optimize import brentq  # Slow to import, and every study imports this module.

    def average(values: Vector) -> float:
        return float(np.average(values, weights=training.weight))

    mean = average(training.y)
    if link.name == "identity":
        return mean - average(offset)
    if link.name == "log":
        return float(np.log(mean / average(np.exp(offset - offset.max()))) - offset.max())
    target = np.clip(mean, _LEAST_SHARE, 1 - _LEAST_SHARE)
    low, high = -offset.max() - _SATURATED_LOGIT, -offset.min() + _SATURATED_LOGIT
    return float(
        brentq(lambda intercept: average(link.mean(offset + intercept)) - target, low, high)
    )
