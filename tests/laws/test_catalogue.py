"""The laws are only as good as their cases, which must hold everything that outfold offers."""

import pytest
from laws import catalogue
from laws.studies import FITS, Case, SurvivalCase, covering

CASES = list(covering(FITS, 1, seed=0))


@pytest.mark.parametrize("feature", FITS)
def test_some_accepted_case_holds_each_entry(feature):
    assert {getattr(case, feature) for case in CASES} == set(FITS[feature])


@pytest.mark.parametrize("metric", catalogue.METRIC_TEXTS)
def test_some_response_takes_each_metric(metric):
    cases = [Case(response=name, metric=metric) for name in catalogue.RESPONSES]
    assert any(case.is_accepted() for case in (*cases, SurvivalCase(metric=metric)))


@pytest.mark.parametrize("scheme", catalogue.SCHEMES)
def test_each_scheme_is_accepted(scheme):
    assert Case(scheme=scheme).is_accepted()
