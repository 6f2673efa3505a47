"""Every job by name. ``JOBS["french"]().outfold()`` runs one; its argument scales the rows."""

from collections.abc import Callable
from functools import partial

from . import estimator_jobs, linear_jobs, pricing_jobs
from .estimator_jobs import sweep
from .pricing_jobs import beside_glum, beside_plain, formula, smooths
from .timing import Job

MAP = "s(long, lat, k=100)"

BESIDE_PEERS: dict[str, Callable[..., Job]] = {
    "french": linear_jobs.poisson_glm,
    "least_squares": linear_jobs.least_squares,
    "loo": linear_jobs.leave_one_out,
    "lasso": linear_jobs.lasso,
    "poisson_lasso": linear_jobs.poisson_lasso,
    "tuned": pricing_jobs.tuned_lasso,
    "smooths": partial(smooths, "Four smooths", None, "", 25),
    "map": partial(smooths, "Four smooths and a map", MAP, f" + {MAP}", 15),
    "random": partial(
        smooths,
        "Four smooths and a random postcode",
        "random(postcode)",
        ' + s(postcode, bs="re")',
        30,
    ),
    "plain": partial(beside_glum, "Poisson GLM, Belgian motor claims", formula(), 25),
    "ns": partial(beside_glum, "Four `ns` terms", formula("ns({}, 4)"), 10),
    "band": partial(beside_glum, "Four `band` terms", formula("band({})"), 5),
    "credibility": partial(
        beside_glum, "`credibility(postcode)`", formula("{}", "credibility(postcode)"), 12
    ),
    "stepwise": partial(beside_glum, "Stepwise Poisson", f"stepwise({formula()})", 8),
    "multinomial": linear_jobs.multinomial,
    "cox": linear_jobs.cox,
    "knn": partial(sweep, "`knn`, `k={1..20}`", "knn(y ~ ., k={})", "{1..20}", 20, 2),
    "lengths": partial(
        sweep,
        "`boost` at five lengths",
        "boost(y ~ ., max_iter={})",
        "{20, 40, 60, 80, 100}",
        100,
        1.5,
    ),
}
FEATURES: dict[str, Callable[..., Job]] = {
    "theta": partial(
        beside_plain, "Negative binomial, theta fitted", formula(), family="negative_binomial"
    ),
    "bootstrap": partial(beside_plain, "200 resamples", formula(), 25, folds="bootstrap(200)"),
    "importance": partial(beside_plain, "Nine importances", formula(), 4, importance=True),
    "calibrate": partial(beside_plain, "`calibrate`", f"calibrate({formula()})"),
    "stack": partial(
        beside_plain, "`stack` of two GLMs", f"stack({formula()}, {formula('ns({}, 4)')})"
    ),
    "threshold": pricing_jobs.threshold,
    "product": pricing_jobs.product,
    "forward": linear_jobs.stepwise,
    "small": linear_jobs.small_study,
    "levels": linear_jobs.many_levels,
    "more_levels": pricing_jobs.more_levels,
    "french_smooths": pricing_jobs.french_smooths,
    "continuous": pricing_jobs.continuous_smooths,
    "random_levels": pricing_jobs.random_levels,
    "two_random": pricing_jobs.two_random_terms,
    "many_terms": pricing_jobs.many_terms,
    "lightgbm": partial(estimator_jobs.booster, "lightgbm"),
    "boost": partial(estimator_jobs.booster, "boost"),
    "estimator": estimator_jobs.estimator,
    "tree_levels": estimator_jobs.tree_with_many_levels,
    "scorer": estimator_jobs.scorer,
}
JOBS = BESIDE_PEERS | FEATURES
HEADLINES = [*BESIDE_PEERS, "command"]
