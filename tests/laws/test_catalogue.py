"""The laws are only as good as their cases, which must hold everything that outfold offers."""

import pytest
from laws import catalogue
from laws.studies import FITS, Case, covering

CASES = list(covering(FITS, 1, seed=0))


@pytest.mark.parametrize("feature", FITS)
def test_some_accepted_case_holds_each_entry(feature):
    assert {getattr(case, feature) for case in CASES} == set(FITS[feature])


@pytest.mark.parametrize("metric", catalogue.METRIC_TEXTS)
def test_some_response_takes_each_metric(metric):
    assert any(Case(response=name, metric=metric).is_accepted() for name in catalogue.RESPONSES)


@pytest.mark.parametrize("scheme", catalogue.SCHEMES)
def test_each_scheme_is_accepted(scheme):
    assert Case(scheme=scheme).is_accepted()
