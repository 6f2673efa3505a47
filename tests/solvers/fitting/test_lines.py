"""Calibration's line is the fit that a cold start finds."""

import numpy as np
import pytest

from outfold.solvers.families import Family
from outfold.solvers.fitting import lines
from outfold.solvers.objective import Link, Objective

RNG = np.random.default_rng(0)
X, WEIGHT = RNG.normal(-1, 1, 400), RNG.uniform(0.5, 2, 400)
EVENTS, AMOUNTS = 1.0 * (RNG.logistic(size=400) < X), RNG.exponential(np.exp(X))
LOGIT = Objective(Family("binomial"), Link("logit"))


@pytest.mark.parametrize("slope", [None, 1.0])
@pytest.mark.parametrize(
    ("family", "link", "y"),
    [
        ("binomial", "logit", EVENTS),
        ("binomial", "cloglog", EVENTS),
        ("poisson", "log", AMOUNTS),
        ("gamma", "log", AMOUNTS),
    ],
)
def test_steps_from_the_ideal_reach_the_cold_fit(family, link, y, slope, monkeypatch):
    arguments = X, y, WEIGHT, Objective(Family(family), Link(link)), slope
    with monkeypatch.context() as patch:
        patch.delattr(lines, "fit_glm")
        quick = lines.fit_line(*arguments)
    monkeypatch.setattr(lines, "_MOST_STEPS", 0)
    assert quick == pytest.approx(lines.fit_line(*arguments), abs=1e-7)


def test_a_far_start_still_finds_the_line():
    intercept, slope = lines.fit_line(X, EVENTS, WEIGHT, LOGIT, None)
    far = lines.fit_line(-50 * X, EVENTS, WEIGHT, LOGIT, None)
    assert far == pytest.approx((intercept, slope / -50))


@pytest.mark.parametrize("scale", [1, 1e3, 1e6])
def test_separated_outcomes_have_no_line(scale):
    assert lines.fit_line(scale * X, 1.0 * (X > 0), WEIGHT, LOGIT, None) is None
    assert lines.fit_line(scale * X, 0 * X, WEIGHT, LOGIT, 1.0) is None
