"""What cross-validation estimates: section 7.12 of The Elements of Statistical Learning.

Run ``python -m benchmarks.coverage.estimands``. Each training set has 80 rows and 20 uniform
predictors, and its response is 1 where the first ten sum to more than 5. The models are the best
subsets of given sizes, by least squares, and the loss is squared error.
"""

import argparse
from math import comb, factorial

import numpy as np

import outfold as of

from .populations import columns

ROWS, PREDICTORS, RELEVANT = 80, 20, 10
FOLDS = (2, 5, 10, ROWS)

# A relevant predictor's covariance with the response is E max(S - 5, 0) / 10, for an Irwin-Hall S.
COVARIANCE = sum((-1) ** k * comb(10, k) * (5 - k) ** 11 for k in range(5)) / factorial(11) / 10


def risk(coefficients):
    """Return the exact squared error on new rows, given coefficients by term."""
    slopes = np.array([coefficients.get(f"x{j}", 0.0) for j in range(PREDICTORS)])
    offset = coefficients["(Intercept)"] + slopes.sum() / 2 - 0.5
    return 0.25 + offset**2 + slopes @ slopes / 12 - 2 * COVARIANCE * slopes[:RELEVANT].sum()


def one_training_set(seed, sizes):
    """Return, for each size, the conditional error and then the CV error at each of ``FOLDS``."""
    x = np.random.default_rng(seed).random((ROWS, PREDICTORS))
    data = columns(x, y=(x[:, :RELEVANT].sum(axis=1) > 5).astype(float))
    model, errors = of.BestSubset("y ~ .", size=of.Sweep(*sizes)), []
    for count in FOLDS:
        result = of.cross_validate(
            {"subset": model}, data, family="gaussian", folds=count, seed=seed, interval="none"
        )
        by_name = {own["name"]: own["cv"] for own in result.summary["models"]}
        errors.append([by_name[f"subset[{size}]"] for size in sizes])
    fits = (result.refit(f"subset[{size}]").coefficients["term", "estimate"] for size in sizes)
    return np.array([[risk(dict(fit.iter_rows())) for fit in fits], *errors]).T


def screened_error(seed):
    """Return the CV error of section 7.10.2: one neighbour, on the best 100 of 5,000 noise columns.

    The true error is 0.5. Screening before the folds are made would show almost none.
    """
    data = columns(np.random.default_rng(seed).normal(size=(50, 5000)), y=np.arange(50) % 2)
    model = "screen(knn(y ~ ., k=1), keep=100)"
    result = of.cross_validate(model, data, family="binomial", loss="error", folds=5)
    return result.brief["models"][0]["cv"]


def lines(sets, sizes):
    """Yield the lines of the table."""
    found = np.array([one_training_set(seed, sizes) for seed in range(sets)])
    yield (
        "| Subset size | Expected error | k | Mean CV | Bias | Variance x 1000 "
        "| Distance to expected | Distance to conditional | Correlation |"
    )
    yield "|" + "---:|" * 9
    for size, (conditional, *estimates) in zip(sizes, found.transpose(1, 2, 0), strict=True):
        expected = conditional.mean()
        for count, cv in zip(FOLDS, estimates, strict=True):
            first = (size, f"{expected:.3f} (SD {conditional.std(ddof=1):.3f})")
            cells = (
                *(first if count == FOLDS[0] else ("", "")),
                "n" if count == ROWS else count,
                f"{cv.mean():.3f}",
                f"{cv.mean() - expected:+.3f}",
                f"{1000 * cv.var(ddof=1):.2f}",
                f"{np.abs(cv - expected).mean():.3f}",
                f"{np.abs(cv - conditional).mean():.3f}",
                f"{np.corrcoef(cv, conditional)[0, 1]:+.2f}",
            )
            yield f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=100)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2, 6, 10, 15, 20])
    options = parser.parse_args()
    print("\n".join(lines(options.sets, options.sizes)))
    screened = np.mean([screened_error(seed) for seed in range(50)])
    print(f"\nMean CV error after screening noise: {screened:.3f}")
