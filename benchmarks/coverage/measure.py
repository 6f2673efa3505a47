"""Running a setting through ``cross_validate``, and comparing its intervals with the truth."""

import warnings
from collections import defaultdict
from functools import cache
from typing import NamedTuple
from zlib import crc32

import numpy as np
from scipy import stats

import outfold as of

from .truth import true_value


class Measure(NamedTuple):
    """Percentages of samples, and the median width over that of the ideal interval.

    The ideal is the central 95% range of estimate minus truth. ``power`` counts intervals that
    exclude zero on the side of the truth. A sample with no interval counts as a miss.
    """

    miss: float
    width: float
    power: float
    samples: int

    @classmethod
    def of(cls, samples):
        """Return the measure of each sample's estimate, lower limit, upper limit and truth."""
        estimate, lower, upper, truth = np.array(samples, dtype=float).T
        ideal = np.ptp(np.nanquantile(estimate - truth, [0.025, 0.975], method="median_unbiased"))
        covers = (lower <= truth) & (truth <= upper)
        decides = np.where(truth > 0, lower > 0, upper < 0)
        width = np.nanmedian(upper - lower) / ideal
        return cls(100 * (1 - covers.mean()), width, 100 * decides.mean(), len(truth))


def measure(name, setting, replicates=None, seed=0):
    """Return the ``Measure`` of each interval, by its kind and its metric or term."""
    found = defaultdict(list)
    for replicate in range(replicates or setting.replicates):
        rng = np.random.default_rng([crc32(name.encode()), seed, replicate])
        for key, sample in one_sample(setting, rng):
            found[key].append(sample)
    return {key: Measure.of(samples) for key, samples in found.items()}


def one_sample(setting, rng):
    """Yield the key of each interval, with its estimate, its limits and the truth."""
    sample, judged = setting.population.draw(rng)
    models, options = {"new": setting.new}, setting.options | {"seed": int(rng.integers(2**31))}
    if setting.old:
        models["old"], options["baseline"] = setting.old, "old"
    result = of.cross_validate(models, sample, **options)
    if any(model["status"] != "ok" for model in result.brief["models"]):
        return  # The result says that the model has no error, so nothing is claimed.
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of unseen ranges.
        predicted = {name: result.refit(name).predict(judged) for name in models}
    y = judged["y"].to_numpy()
    exposure = judged[options["exposure"]].to_numpy() if "exposure" in options else np.ones(len(y))
    found = by_metric(result, setting)
    published = corrected_t(result, setting, models, sample, options) if setting.old else {}
    for metric, new in found.items():
        truth = {name: true_value(metric, y, one, exposure) for name, one in predicted.items()}
        yield ("error", metric), (new["value"], new["lower"], new["upper"], truth["new"])
        if setting.old:
            gap = truth["new"] - truth["old"]
            yield ("difference", metric), (new["diff"], *paired_limits(new), gap)
            yield ("corrected_t", metric), (new["diff"], *published[metric], gap)
    for term in setting.terms:
        listed = {one["term"]: one for one in named(result.summary, "new")["coefficients"]}
        limits = [listed[term][key] for key in ("estimate", "lower", "upper")]
        yield ("coefficient", term), (*limits, true_coefficients(setting)[term])


def named(summary, name):
    return next(model for model in summary["models"] if model["name"] == name)


def by_metric(result, setting):
    """Return the new model's figures for the setting's further metrics or, with none, its loss."""
    new = named(result.brief, "new")
    further = {metric["name"]: metric for metric in new["metrics"]}
    return further or {setting.loss: new | {"value": new["cv"]}}


def paired_limits(found):
    """Return the limits of a difference. The verdict ``same`` claims that it is only rounding."""
    if found["verdict"] == "same":
        return -1e-6 * abs(found["value"]), 1e-6 * abs(found["value"])
    return found["diff_lower"], found["diff_upper"]


def corrected_t(result, setting, models, sample, options):
    """Return the limits of each difference under ``paired="corrected_t"``."""
    new, old, folds = *(named(result.brief, name) for name in models), result.brief["folds"]
    if new["metrics"] or new["verdict"] == "same" or not folds["scheme"].startswith("kfold"):
        again = of.cross_validate(models, sample, paired="corrected_t", **options)
        found = by_metric(again, setting)
        return {metric: paired_limits(one) for metric, one in found.items()}
    # The folds' losses give it without fitting again.
    gaps = np.array([new["fold_losses"], old["fold_losses"]], dtype=float)
    variance = np.nanvar(np.subtract(*gaps).reshape(folds["repeats"], -1), axis=1, ddof=1).mean()
    count = folds["count"]
    half = stats.t.ppf(0.975, count - 1) * np.sqrt(variance * (1 / count + 1 / (count - 1)))
    return {setting.loss: (new["diff"] - half, new["diff"] + half)}


@cache
def true_coefficients(setting):
    """Return the new model's coefficients when it is fitted to the whole population."""
    roles = {key: setting.options[key] for key in ("family", "exposure") if key in setting.options}
    fit = of.cross_validate(setting.new, setting.population.table, folds=2, **roles).refit()
    return dict(fit.coefficients["term", "estimate"].iter_rows())
