"""Experiments on users' own estimators, which may keep state or reach the response another way."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from outfold.arrays import Integers, Vector
from outfold.auditing.schema import Check
from outfold.data.dataset import Dataset
from outfold.engine.learner import Learner
from outfold.engine.predicting import forecast_of
from outfold.engine.refit import describe_error
from outfold.engine.setting import Setting
from outfold.stats.loss import Loss
from outfold.stats.metric import Forecast, Observed
from outfold.study.metrics import row_loss
from outfold.study.model import Model
from outfold.study.models.external import Estimator, Function
from outfold.study.plan import Study

SHUFFLES = 5

_MOST_ROWS = 20_000
_HELD_OUT_SHARE = 0.3
_BEYOND_CHANCE = 4


def check_estimators(study: Study) -> list[Check]:
    """Return the checks of each model that runs the user's code. One stands for a whole sweep."""
    firsts = {
        candidate.parent: candidate
        for candidate in reversed(study.candidates)
        if _runs_user_code(candidate.variant.model)
    }
    checks = list[Check]()
    for candidate in reversed(firsts.values()):
        setting = replace(
            study.setting, loss=row_loss(study.setting.loss, study.family, study.data), metrics=()
        )
        probe = _Probe.of(candidate.learner, study.data, setting)
        for code, test in (
            ("held_out_responses", probe.held_out_responses),
            ("shuffled_responses", probe.shuffled_responses),
        ):
            passed: bool | None
            try:
                with warnings.catch_warnings(action="ignore"):
                    passed, message = test()
            except Exception as error:  # Users' own code may raise anything.
                passed, message = None, f"The check could not be made. {describe_error(error)}"
            checks.append(
                {"name": candidate.name, "code": code, "passed": passed, "message": message}
            )
    return checks


def _runs_user_code(model: Model) -> bool:
    inside = (part for part in model.parts if isinstance(part, Model))
    return isinstance(model, Estimator | Function) or any(map(_runs_user_code, inside))


@dataclass(frozen=True, eq=False)
class _Probe:
    """One random split. All fits are made in this process, where any kept state would be."""

    learner: Learner
    data: Dataset
    setting: Setting
    train: Integers
    held_out: Integers

    @classmethod
    def of(cls, learner: Learner, data: Dataset, setting: Setting) -> "_Probe":
        rng = np.random.default_rng(setting.seed)
        data = data.take(np.sort(rng.permutation(len(data))[:_MOST_ROWS]))
        held_out, train = np.split(
            rng.permutation(len(data)), [max(int(_HELD_OUT_SHARE * len(data)), 1)]
        )
        return cls(learner, data, setting, np.sort(train), np.sort(held_out))

    def _predict(self, data: Dataset) -> Vector:
        fitted = self.learner.fit(data.take(self.train), self.setting)
        return forecast_of(fitted, data.take(self.held_out), self.setting)[0].values

    def _shuffled(self, rows: Integers, seed: int) -> Dataset:
        """Return the data with these rows' responses, weights and claim counts dealt out afresh."""
        order = np.arange(len(self.data))
        order[rows] = np.random.default_rng([self.setting.seed, seed]).permutation(rows)
        dealt = self.data.select(()).take(order)
        features = replace(self.data.features, exposure=dealt.features.exposure)
        return replace(
            self.data,
            features=features,
            response=dealt.response,
            weight=dealt.weight,
            markers=dealt.markers,
        )

    def held_out_responses(self) -> tuple[bool, str]:
        """Show the estimator all rows, as other folds do, with two sets of held-out responses."""
        predictions = []
        for data in (self.data, self.data, self._shuffled(self.held_out, 0)):
            self.learner.fit(data, self.setting)
            predictions.append(self._predict(data))
        noise, moved = (float(np.abs(other - predictions[1]).mean()) for other in predictions[::2])
        if moved > 3 * noise + 1e-9 * float(np.abs(predictions[1]).mean()):
            return False, (
                f"Changing only the held-out responses moved its predictions, by {moved:.3g} on "
                "average. It carries something from one fit to the next: make each start afresh."
            )
        beyond = " beyond its own randomness" if noise else ""
        return True, f"Changing the held-out responses does not move its predictions{beyond}."

    def shuffled_responses(self) -> tuple[bool, str]:
        """Train on shuffled responses, and score against the shuffled ones and the real ones."""
        real = self.data.take(self.held_out)
        full_gain = self._gain(real, self._predict(self.data), self.data)[0]
        errors, flat, beats, knows = [], [], [], []
        for seed in range(1, SHUFFLES + 1):
            data = self._shuffled(np.arange(len(self.data)), seed)
            predicted, held_out = self._predict(data), data.take(self.held_out)
            gain, z = self._gain(held_out, predicted, data)
            flat.append(self._error(held_out, self._mean(data)))
            errors.append(self._error(held_out, predicted))
            beats.append(z if gain > 0 else min(z, 0))
            gain, z = self._gain(real, predicted, data)
            knows.append(z > _BEYOND_CHANCE and gain > max(full_gain, 0) / 2)
        figures = f"{np.mean(errors):.4g}, against {np.mean(flat):.4g} for the mean"
        if sum(beats) / np.sqrt(SHUFFLES) > _BEYOND_CHANCE:
            return (
                False,
                f"On shuffled responses it scores {figures}. It sees what it is scored on.",
            )
        if all(knows):
            return False, (
                "Trained on shuffled responses, it still predicts the real ones. It was fitted "
                "beforehand, or reads them elsewhere: a leak unless that was on other rows."
            )
        return True, f"On shuffled responses it scores {figures}: no better."

    def _mean(self, data: Dataset) -> Vector:
        train, count = data.select(()).take(self.train), len(self.held_out)
        if len(data.classes) > 2:
            shares = np.bincount(train.response.astype(np.intp), train.weight, len(data.classes))
            return np.tile(shares / shares.sum(), (count, 1))
        return np.full(count, np.average(train.response, weights=train.weight))

    def _error(self, rows: Dataset, predicted: Vector) -> float:
        loss = self.setting.loss
        return float(loss.finish(loss.of(Observed.of(rows), Forecast(predicted))))

    def _gain(self, rows: Dataset, predicted: Vector, data: Dataset) -> tuple[float, float]:
        """Return the gain over the mean, and the evidence that predictions belong to their rows.

        The evidence is the gain over the same predictions on other rows, in standard errors. A
        constant that suits the loss better than the mean does, such as a median, has none.
        """
        assert isinstance(self.setting.loss, Loss)
        per_row, gain = self.setting.loss.per_row, self._error(rows, self._mean(data))
        with np.errstate(all="ignore"):
            elsewhere = np.random.default_rng(0).permutation(predicted)
            gaps = per_row(rows.response, elsewhere) - per_row(rows.response, predicted)
            signs = np.nan_to_num(np.sign(gaps))
            # An infinite loss has no size, so then only the direction counts.
            gaps = rows.weight * gaps if np.isfinite(gaps).all() else signs
            z = gaps.sum() / np.sqrt(gaps @ gaps + 1e-300)
        return gain - self._error(rows, predicted), float(z)
