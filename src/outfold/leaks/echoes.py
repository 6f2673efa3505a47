"""Proxies that show only beside the other predictors: noisy copies, and parts of a sum or ratio."""

from collections.abc import Collection

import numpy as np
from scipy.special import ndtri

from outfold.arrays import Matrix, Vector
from outfold.errors import list_some
from outfold.leaks.proxies import proxy_sign
from outfold.leaks.residuals import left_out_fit, regressors, residuals
from outfold.leaks.sample import MISSING, Sample, Subject, codes_of
from outfold.leaks.sign import Sign

_MOST_PARTS = 200
_LEAST_CORRELATION = 0.85


def echoes(subject: Subject, leaky: Collection[str]) -> list[Sign]:
    """Return signs among the predictors that are not yet known to be ``leaky``."""
    sample = subject.sample
    places = [
        place
        for place, name in enumerate(subject.predictors)
        if name not in leaky and not sample.text[place] and sample.distinct[place] > 2
    ]
    if subject.data.classes:
        return _separators(sample, places)
    return _identity(sample, places) or _noisy_copies(sample, places, leaky)


def _separators(sample: Sample, places: list[int]) -> list[Sign]:
    """Find numbers from which the classes were cut: they part them, with no gap at the cut."""
    classes, found = len(np.unique(sample.response)), []
    if classes < 2 or len(sample) - np.bincount(sample.response.astype(np.intp)).max() < 20:
        return []
    for place in places:
        order = np.argsort(sample.values[place], kind="stable")
        if np.count_nonzero(np.diff(sample.response[order])) == classes - 1:
            evidence = (
                f"separates the classes of {sample.subject.data.roles.response!r} without one "
                "exception, as if they had been cut from it."
            )
            found.append(proxy_sign(sample, place, evidence, "clear"))
    return found


def _identity(sample: Sample, places: list[int]) -> list[Sign]:
    """Find predictors of which the response is an exact sum or product, as with a loss ratio."""
    places = [place for place in places if sample.values[place].min() > MISSING][:_MOST_PARTS]
    values, totals = sample.values[places], sample.totals
    rows = totals > 0
    positive = np.flatnonzero((values[:, rows] > 0).all(axis=1))
    forms = (
        ("sum", places, values, totals),
        (
            "product",
            [places[at] for at in positive],
            np.log(values[positive][:, rows]),
            np.log(totals[rows]),
        ),
    )
    for word, own, lines, target in forms:
        if len(np.unique(target)) < 20 or len(target) < 2 * len(own) + 20 or not own:
            continue
        design, aim = _standardised(lines), _standardised(target[None])[0]
        weights = np.linalg.lstsq(design.T, aim)[0]
        parts = np.flatnonzero(np.abs(weights) > 1e-3)
        if np.square(aim - weights @ design).mean() < 1e-6 and len(parts):
            culprit = own[parts[np.abs(design[parts] @ aim).argmax()]]
            names = list_some(sample.names[own[at]] for at in parts)
            evidence = (
                f"gives {sample.subject.data.roles.response!r} away: the response is an exact "
                f"{word} of terms in {names}."
            )
            return [proxy_sign(sample, culprit, evidence, "clear")]
    return []


def _standardised(lines: Matrix) -> Matrix:
    lines = lines - lines.mean(axis=1, keepdims=True)
    return np.asarray(lines / np.maximum(lines.std(axis=1, keepdims=True), 1e-300))


def _noisy_copies(sample: Sample, places: list[int], leaky: Collection[str]) -> list[Sign]:
    """Find near copies of the response that the other predictors reach only through it.

    Given the response, a cause stays related to the other causes, and a copy does not.
    """
    found, noise = [], 1 / np.sqrt(len(sample))
    response = _standardised(np.array([_normal_scores(sample.totals), sample.totals]))
    for place in places:
        if sample.values[place].min() == MISSING:
            continue
        column = _standardised(
            np.array([_normal_scores(sample.values[place]), sample.values[place]])
        )
        # A copy was made on some scale: that of the ranks or of the values, whichever is closer.
        correlations = np.abs((column * response).mean(axis=1))
        scale = int(correlations.argmax())
        if correlations[scale] < _LEAST_CORRELATION:
            continue
        design = regressors(sample, {sample.names[place], *leaky})
        others = _standardised(left_out_fit(sample.targets[0], design)[None])[0]
        x, y = column[scale], response[scale]
        explained = float((others * y).mean())
        beyond, backwards = _partial(y, others, x[None]), abs(_partial(x, others, response))
        if (
            explained > 6 * noise
            and 1 - correlations[scale] ** 2 < (1 - explained**2) / 2
            and beyond > 4 * noise
            and backwards < min(beyond / 3, 2.5 * noise + 0.01)
        ):
            evidence = (
                f"behaves like {sample.subject.data.roles.response!r} plus noise (correlation "
                f"{correlations[scale]:.3f}): other predictors bear on it only through the "
                "response."
            )
            found.append(proxy_sign(sample, place, evidence, "faint"))
    return found


def _normal_scores(values: Vector) -> Vector:
    codes = codes_of(values)
    sizes = np.bincount(codes)
    return np.asarray(ndtri((np.cumsum(sizes) - sizes / 2) / len(values))[codes])


def _partial(first: Vector, second: Vector, given: Matrix) -> float:
    a, b = residuals(np.array([first, second]), given)
    return float(a @ b / max(np.sqrt((a @ a) * (b @ b)), 1e-12))
