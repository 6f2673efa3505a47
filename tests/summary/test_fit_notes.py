"""A note gives the true cause, true counts, and a remedy that the study allows."""

import numpy as np
import polars as pl
import pytest
from small_study import TABLE, changed, run

import outfold as of


@pytest.fixture
def rows():
    """Simulated rows, in which the level d has no events."""
    rng = np.random.default_rng(0)
    level = rng.choice(list("abcd"), 200)
    return pl.DataFrame(
        {
            "x": rng.normal(size=200),
            "f": level,
            "is_d": level == "d",
            "count": rng.poisson(1, 200) * (level != "d"),
            "event": (rng.random(200) < 0.5) & (level != "d"),
            "kind": rng.choice(list("PQR"), 200),
        }
    )


def notes(models, data, **options):
    result = of.cross_validate(models, data, folds=3, **options)
    return {note["code"]: note["message"] for note in result.notes}


def test_each_class_has_a_reference_level_that_is_not_aliased(rows):
    assert "aliased" not in notes("kind ~ f + x", rows)
    message = notes("kind ~ f + x + I(2 * x)", rows)["aliased"]
    assert message.startswith("'Q: I(2 * x)', 'R: I(2 * x)' were dropped")


def test_a_slope_lost_to_separation_is_put_down_to_it(rows):
    assert "separated" in notes("event ~ is_d * x", rows)["aliased"]


def test_counts_reach_only_the_limit_of_zero(rows):
    assert "was exactly 0. " in notes("count ~ f", rows, family="poisson")["separation"]


def test_rare_levels_among_many_classes_get_no_remedy_that_would_be_refused(rows):
    rows[0, "f"] = "rare"
    assert "credibility" not in notes("kind ~ f", rows)["unseen_level"]


def test_repeats_count_a_row_once(rows):
    rows = rows.with_columns(risk=pl.lit(0.5))
    rows[rows["event"].arg_max(), "risk"] = 0.0
    assert "other 199 rows" in notes(["given(risk)", "event ~ x"], rows, repeats=3)["other_rows"]


def test_filling_is_offered_only_where_it_would_keep_rows(rows):
    rows[0, "x"] = None
    assert "--missing fill" in notes("count ~ x", rows)["rows_dropped"]
    assert "--missing fill" not in notes("count ~ offset(x)", rows)["rows_dropped"]


def test_a_sweep_of_infinite_losses_gets_one_note():
    data = TABLE.with_columns(event=np.arange(120) % 2)
    result = run("knn(event ~ x, k={1,2,3})", data, folds=2)
    messages = [note["message"] for note in result.notes if note["code"] == "infinite_loss"]
    assert len(messages) == 3
    (message,) = set(messages)
    assert "at least one model of its sweep" in message


def test_a_choice_is_not_passed_off_as_that_of_a_final_model_with_more_rows():
    result = run({"a": "stepwise(y ~ x)", "b": "y ~ z"}, changed(TABLE, "z", [1, 2], None), folds=2)
    printed = " ".join(repr(result).split())
    assert "On the rows compared, a chose" in printed
    assert "Its final model is fitted to 120 rows, and may differ." in printed
