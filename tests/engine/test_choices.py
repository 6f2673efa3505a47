"""A stored choice says what it is, whatever its label looks like."""

from outfold.engine.choices import EDF, REBASED_BY, TERMS, THETA, each_choice, of_part


def test_a_terms_figure_is_told_from_a_setting_with_a_similar_label():
    of_term, setting = each_choice({"s(x)": {EDF: 2.5}, "inner edf": 3})
    assert (of_term.label, of_term.is_edf, of_term.is_estimate) == ("s(x) edf", True, True)
    assert (setting.label, setting.is_edf, setting.is_estimate) == ("inner edf", False, False)


def test_a_products_choices_keep_their_meaning_and_name_their_part():
    stored = of_part("size", {TERMS: ["x"], THETA: 1.5, REBASED_BY: 1.1})
    terms, theta, factor = each_choice(stored)
    assert [choice.label for choice in (terms, theta, factor)] == list(stored)
    assert (terms.part, terms.is_selection, terms.is_estimate) == ("size", True, False)
    assert (theta.is_estimate, theta.is_rebasing) == (True, False)
    assert (factor.is_estimate, factor.is_rebasing) == (True, True)


def test_a_colon_in_a_columns_name_leaves_the_label_whole():
    (cuts,) = each_choice({"band(`age: years`)": {"cuts": [30.0]}})
    assert (cuts.label, cuts.is_band_cuts) == ("band(`age: years`) cuts", True)
