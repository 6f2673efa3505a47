"""The laws hold for a time to an event. Each case takes a few of them, and all in the long run."""

import inspect
from functools import partial
from itertools import cycle

import pytest
from laws import (
    catalogue,
    test_independence,
    test_more_is_not_less,
    test_pairs,
    test_source,
    test_spelling,
    test_units,
    test_what_ships,
)
from laws.studies import IS_LONG_RUN, SEEDS, SurvivalCase, assert_same, held_out, summary_of

pytestmark = pytest.mark.slow


def the_unit_of_time_does_not_matter(case):
    in_years = case.run(case.data.with_columns(days=case.data["days"] / 365.25), at=20 / 365.25)
    assert_same(held_out(in_years), held_out(case.result), 1e-6)
    assert summary_of(in_years)["upper"] == pytest.approx(summary_of(case.result)["upper"])


LAWS = [
    the_unit_of_time_does_not_matter,
    partial(test_units.test_the_scale_of_a_weight_does_not_matter, factor=1e6),
    partial(test_units.test_the_unit_of_a_predictor_does_not_matter, factor=1e-9),
    test_spelling.test_the_order_of_terms_does_not_matter,
    test_spelling.test_the_order_of_rows_does_not_matter,
    partial(test_source.test_a_study_is_the_same_from_any_source, source="text"),
    test_independence.test_a_prediction_does_not_depend_on_the_other_new_rows,
    test_independence.test_a_model_does_not_depend_on_its_rivals,
    test_independence.test_a_final_model_keeps_the_rows_that_a_rival_lacks,
    test_what_ships.test_a_fold_predicts_as_the_final_model_of_its_training_rows,
    test_what_ships.test_a_saved_run_predicts_as_the_study_did,
    test_what_ships.test_a_rating_table_prices_new_risks_as_predict_does,
    partial(test_more_is_not_less.test_a_harmless_option_changes_nothing, setting="segments"),
    test_more_is_not_less.test_plain_refitting_changes_nothing,
    test_more_is_not_less.test_equal_weights_are_no_weights,
    test_more_is_not_less.test_rows_of_no_weight_change_nothing,
]


def function_of(law):
    return getattr(law, "func", law)


def applies(law, case):
    """Return whether the law's own cases hold this model and term, as they do unless exempt."""
    marks = getattr(function_of(law), "pytestmark", ())
    own = next((mark.args[1] for mark in marks if mark.args[0] == "case"), None)
    return own is None or all(
        any(getattr(other, feature) == getattr(case, feature) for other in own)
        for feature in ("model", "term")
    )


def accepted(cases):
    return [case for case in cases if case.is_accepted()]


FITS = accepted(
    case
    for seed in SEEDS
    for case in (
        *(SurvivalCase(model, "text", seed=seed) for model in catalogue.MODELS),
        *(SurvivalCase("glm", term, seed=seed) for term in catalogue.TERMS if term != "lag"),
    )
)
TURNS = [(case, law) for case in FITS for law in LAWS] if IS_LONG_RUN else zip(FITS, cycle(LAWS))


@pytest.mark.parametrize(
    ("case", "law"),
    [(case, law) for case, law in TURNS if applies(law, case)],
    ids=lambda part: function_of(part).__name__ if callable(part) else str(part),
)
def test_each_model_and_term_keeps_the_laws(case, law, tmp_path):
    wants_folder = "tmp_path" in inspect.signature(law).parameters
    law(case, **({"tmp_path": tmp_path} if wants_folder else {}))


PAIRS = accepted(
    SurvivalCase(model, "number", scheme=scheme, metric=metric, weights=weights, gaps=gaps)
    for scheme, metric, model, weights, gaps in zip(
        list(catalogue.SCHEMES) * (4 if IS_LONG_RUN else 1),
        cycle(["concordance", "actual_over_expected", "auc", *catalogue.METRIC_TEXTS]),
        cycle(["glm", "tree", "stepwise", "glm"]),
        cycle(["weighted", "unweighted", "unweighted"]),
        cycle(["complete", "fill", "drop", "complete", "keep"]),
    )
)


@pytest.mark.parametrize("case", PAIRS, ids=str)
def test_schemes_metrics_and_gaps_work_together(case, tmp_path, monkeypatch):
    monkeypatch.setattr(test_pairs, "CASES", PAIRS)
    test_pairs.test_features_work_together(case, tmp_path)
