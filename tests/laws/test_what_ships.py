"""What was scored is what ships: the folds, ``refit``, a saved run and the tariff agree."""

import numpy as np
import polars as pl
import pytest
from laws.catalogue import MODELS, USERS_MODELS
from laws.studies import PERIODS, SEEDS, Case, assert_same, covering, for_every_case, held_out
from rating_engine import by_hand

import outfold as of
from outfold.storage.tariff_writing import TariffFile

pytestmark = pytest.mark.slow

INVERSE_LINKS = {"log": lambda total: total, "identity": lambda total: total}
INVERSE_LINKS["cloglog"] = lambda total: -np.expm1(-np.exp(total))
INVERSE_LINKS["logit"] = lambda total: 1 / (1 + np.exp(-total))
WITHOUT_TABLES = ("tree", "forest", "knn", "boost", "lightgbm", "given", "stack", *USERS_MODELS)


@for_every_case(but=("lag", "cap"))  # The cap is set from whichever rows are passed.
def test_a_fold_predicts_as_the_final_model_of_its_training_rows(case):
    is_held_out = (case.data["fold"] == 0).to_numpy()
    final = case.run(case.data.filter(~is_held_out)).refit("m")
    predicted = final.predict(case.data.filter(is_held_out))
    assert np.isfinite(predicted).all()
    if not case.draws_at_random:
        assert_same(predicted, held_out(case.result)[is_held_out])


WINDOWS = [
    case
    for seed in SEEDS
    for case in covering({"model": [*MODELS]}, 1, seed, scheme="window", response="gamma")
]


@pytest.mark.parametrize("case", WINDOWS, ids=str)
def test_the_final_model_of_a_window_forgets_what_the_folds_forgot(case):
    is_old = pl.col("period") < PERIODS - 5
    changed = case.data.with_columns(x=pl.when(is_old).then(4 - pl.col("x")).otherwise("x"))
    expected = case.result.refit("m").predict(case.new_rows)
    assert_same(case.run(changed).refit("m").predict(case.new_rows), expected, 1e-7)


@for_every_case(but=USERS_MODELS)
def test_a_saved_run_predicts_as_the_study_did(case, tmp_path):
    case.result.save(tmp_path)
    saved = of.load(tmp_path).refit("m", data=case.data)
    expected = case.result.refit("m").predict(case.new_rows)
    assert_same(saved.predict(case.new_rows), expected, 1e-10)


@for_every_case(but=(*WITHOUT_TABLES, "three_classes", "lag"))
def test_a_rating_table_prices_new_risks_as_predict_does(case):
    model = case.result.refit("m")
    rating = model.rating_table()
    # Risks that are not in the data, but lie within the range of each column.
    shuffled = (pl.col(name).shuffle(seed) for seed, name in enumerate(["x", "z", "east", "flag"]))
    risks = case.data.with_columns(shuffled).drop("y", "w").head(60)
    rates = model.predict(risks, **({"exposure": 1} if case.has_exposure else {}))
    priced = INVERSE_LINKS[rating.link](by_hand(rating, risks))
    if rating.link == "logit":  # No table can hold a cap's loading there, so the rule applies it.
        priced *= model.choices.get("excess loading", 1)
    errors = priced - rates if rating.link == "identity" else priced / rates - 1
    assert np.abs(errors).max() <= rating.largest_error * 1.05 + 1e-9


@for_every_case(but=(*WITHOUT_TABLES, "three_classes", "lag"))
def test_a_rating_tables_file_is_scored_as_its_lines_price(case, tmp_path):
    model = case.result.refit("m")
    rating = model.rating_table()
    file = tmp_path / ("rates.csv", "rates.xlsx")[len(str(case)) % 2]
    TariffFile(file, [], False).write(rating, model, {})
    rates = INVERSE_LINKS[rating.link](by_hand(rating, case.data)) * rating.factor
    result = of.cross_validate({"m": of.Tariff(file)}, case.data, **case.options)
    assert_same(held_out(result), rates * (case.data["volume"] if case.has_exposure else 1), 1e-9)
    assert result.brief["models"][0]["in_sample"]


PRICES = {"response": ["poisson", "tweedie", "negative_binomial"]}


@for_every_case(only=PRICES, but=("lag", "given", "knn"))
def test_a_tariff_does_not_dislocate_against_itself(case):
    data = case.data.with_columns(now=case.result.refit("m").predict(case.data))
    result = case.run(data, rivals={"now": "given(now, rate=false)"}, baseline="now")
    lines = result.exhibit("dislocation").table
    assert lines.filter(pl.col("exposure") > 0)["segment"].to_list() == ["-2% to +2%"]


def test_a_case_can_tell_one_model_from_another():
    """The control: these comparisons do fail for a model of other rows."""
    case = Case()
    other = case.run(case.data.head(300)).refit("m").predict(case.new_rows)
    with pytest.raises(AssertionError):
        assert_same(other, case.result.refit("m").predict(case.new_rows))
