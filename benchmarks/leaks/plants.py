"""Each plant returns a leaky study and the honest one, at a strength from 0 to 2."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import ndtri

from benchmarks.leaks.tables import dates


def _scores(values, rng):
    order = np.lexsort((rng.random(len(values)), values))
    return ndtri((np.argsort(order) + 0.5) / len(values))


def repeated_groups(case, strength, rng):
    """Follow each row's subject several times: predictors wander, and the response may recur."""
    visits = int(rng.choice([2, 4, 8]))
    subjects = max(case.frame.height // visits, min(case.frame.height, 60))
    subject = rng.permutation(np.repeat(np.arange(subjects), rng.integers(1, 2 * visits, subjects)))
    frame, rows = case.frame[subject], len(subject)
    frame = frame.drop("id", "IDpol", "PolicyNum", strict=False)
    for name in case.terms:
        if frame[name].dtype.is_float():
            noise = rng.normal(0, rng.choice([0.01, 0.1, 0.5]) * frame[name].std(), rows)
            frame = frame.with_columns(pl.col(name) + noise)
    recurs = rng.random(rows) < (0.5, 0.75, 0.95)[strength]
    y = case.frame["y"].gather(np.where(recurs, subject, rng.integers(0, case.frame.height, rows)))
    y = y * rng.lognormal(0, 0.03, rows) if y.dtype.is_float() else y
    name = str(rng.choice(["customer_id", "PatientNo", "unit", "k"]))
    labels = rng.permutation(subjects)[subject] + 1000
    labels = [f"A{label}" for label in labels] if rng.random() < 0.5 else labels
    leaky = replace(case, frame=frame.with_columns(y)).adding(
        **{name: labels}, visit=np.arange(rows) % 7
    )
    return leaky, leaky.with_options(group=name)


def duplicate_rows(case, strength, rng):
    rows = case.frame.height
    extra = rng.integers(0, rows, int(rows * (0.1, 0.3, 1.0)[strength]))
    origin = rng.permutation(np.append(np.arange(rows), extra))
    leaky = replace(case, frame=case.frame[origin])
    if rng.random() < 0.5:
        leaky = leaky.adding(line=np.arange(len(origin)))
    return leaky, leaky.with_options(group=origin)


def time_order(case, strength, rng):
    """Date the rows so that the response rises with time, or rises and falls."""
    share = (0.25, 0.5, 0.8)[strength]
    drift = share * _scores(case.numbers, rng) + np.sqrt(1 - share**2) * rng.normal(
        size=case.frame.height
    )
    order = (np.argsort(np.argsort(drift)) + 0.5) / len(drift)
    if rng.random() < 0.3:
        order = np.where(rng.random(len(order)) < 0.6, 0.6 * order, 1 - 0.4 * order)
    name, times = [
        ("written", dates(order)),
        ("Year", 2012 + (10 * order).astype(int)),
        ("period", (36 * order).astype(int)),
    ][rng.integers(3)]
    leaky = case.adding([name] if rng.random() < 0.6 else [], **{name: times})
    return leaky, leaky.with_options(time=name, folds="rolling")


def response_proxy(case, strength, rng):
    y, rows = case.numbers, case.frame.height
    forms = ["noisy copy", "transform"]
    forms += ["cost", "cost"] if (y == 0).mean() > 0.2 else ["bands", "ratio"]
    form = rng.choice(forms)
    if form == "noisy copy":
        proxy = y + rng.normal(0, (0.5, 0.2, 0.05)[strength] * y.std(), rows)
    elif form == "transform":
        proxy = [np.log1p(y - y.min()).round(2), np.square(y - y.mean()), -3 * y][strength]
    elif form == "cost":
        proxy = y * rng.gamma(1, 900, rows).round(2) * (rng.random(rows) < (0.3, 0.7, 1)[strength])
    elif form == "bands":
        cuts = np.quantile(y, np.linspace(0, 1, (3, 5, 11)[strength])[1:-1])
        proxy = [f"B{band}" for band in np.digitize(y, cuts)]
    else:
        base = rng.lognormal(0, (1.0, 0.5, 0.2)[strength], rows)
        case, proxy = case.adding(["base"], base=base), y / base
    return replace(case.adding(["extra"], extra=proxy), source=f"{case.source}, {form}"), case


def response_encoded(case, strength, rng):
    rows = case.frame.height
    levels = max(rows // (40, 12, 4)[strength], 6)
    level = (levels * rng.random(rows) ** rng.choice([1, 2])).astype(int)
    y, weight = case.numbers, np.ones(rows)
    if case.frame["y"].dtype == pl.String:
        y = (y == 0) * 1.0
    if "exposure" in case.options and rng.random() < 0.7:
        weight = case.frame[case.options["exposure"]].to_numpy()
    totals, weights = np.bincount(level, y)[level], np.bincount(level, weight)[level]
    form = rng.choice(["mean", "smoothed mean", "log of smoothed mean", "leave-one-out mean"])
    if form == "leave-one-out mean":
        totals, weights = totals - y, weights - weight
    prior = 0 if form == "mean" else rng.choice([2, 10, 50])
    encoded = (totals + prior * y.sum() / weight.sum()) / (weights + prior)
    if form.startswith("log"):
        encoded = np.log(encoded - min(encoded.min() - 1, 0) * (encoded.min() <= 0))
    leaky = case.adding(["score"], score=encoded.round(rng.choice([4, 12])))
    if form.startswith("leave") or rng.random() < 0.7:
        leaky = leaky.adding(branch=[f"L{number}" for number in level])
    return replace(leaky, source=f"{case.source}, {form}"), case


PLANTS = (repeated_groups, duplicate_rows, time_order, response_proxy, response_encoded)
