"""Codes with value labels are levels as terms, numbers in arithmetic, and alike in every file."""

import numpy as np
import pandas as pd
import pytest

import outfold as of

readstat = pytest.importorskip("pyreadstat")

GRADES = {1: "low", 2: "mid", 4: "high", 7: "top"}
FOLDS = {"folds": "column(fold)"}


def save(path, frame, **labels):
    getattr(readstat, f"write_{path.suffix[1:]}")(frame, str(path), variable_value_labels=labels)
    return path


def error(model, data, **options):
    return of.cross_validate(model, data, **options).table["cv"].to_list()[0]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    grade, x = rng.choice(list(GRADES), 120), rng.normal(size=120)
    y = 10 * grade + x + rng.normal(size=120)
    return pd.DataFrame({"grade": grade, "x": x, "y": y, "fold": np.arange(120) % 3})


@pytest.fixture(scope="module", params=["sav", "dta"])
def labelled(frame, tmp_path_factory, request):
    return save(tmp_path_factory.mktemp("coded") / f"old.{request.param}", frame, grade=GRADES)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ I(grade)", FOLDS),
        ("y ~ log(grade) + I(grade * x)", FOLDS),
        ("y ~ poly(grade, 2) + offset(grade)", FOLDS),
        ("y ~ s(grade, k=4)", FOLDS),
        ("y ~ cut(grade, [2, 4]) + I(grade > x)", FOLDS),
        ("y ~ x", FOLDS | {"where": "grade >= 2 & !(grade in [7])"}),
        ("y ~ x", FOLDS | {"weight": "grade"}),
        ("y ~ x", {"time": "grade"}),
        ("grade ~ x", FOLDS | {"family": "poisson"}),
        ("log(grade) ~ x", FOLDS),
    ],
    ids=str,
)
def test_codes_serve_wherever_a_number_is_needed(frame, labelled, model, options):
    assert error(model, labelled, **options) == pytest.approx(error(model, frame, **options))


def test_a_rival_that_takes_the_codes_leaves_a_model_its_levels(frame, labelled):
    both = error(["y ~ grade", "y ~ I(grade)"], labelled, **FOLDS)
    alone = of.cross_validate(["y ~ factor(grade)", "y ~ grade"], frame, **FOLDS)
    assert both == pytest.approx(alone.table["cv"].to_list()[0])


def test_a_label_selects_the_same_rows_when_the_codes_are_the_time(frame, labelled):
    by_label = error("y ~ x", labelled, time="grade", where="grade != 'mid'")
    assert by_label == pytest.approx(error("y ~ x", frame, time="grade", where="grade != 2"))


@pytest.mark.parametrize("word", ["7", "Top"])
def test_a_missing_value_is_named_by_its_code_or_its_label(frame, labelled, word):
    result = of.cross_validate("y ~ grade", labelled, missing_value=word, **FOLDS)
    assert result.to_dict()["rows"] == (frame.grade != 7).sum()


@pytest.mark.parametrize("model", ["y ~ grade", "y ~ I(grade)"])
def test_new_rows_are_read_by_the_labels_of_training(labelled, tmp_path, model):
    of.cross_validate(model, labelled, out=tmp_path / "run", **FOLDS)
    predict = of.load(tmp_path / "run").refit().predict
    wanted = predict({"grade": ["low", "high"]})
    assert wanted == pytest.approx([10, 40], abs=1)

    def rows(*codes):
        return pd.DataFrame({"grade": codes})

    rows(1, 4).to_csv(tmp_path / "codes.csv", index=False)
    sources = [
        rows(1.0, 4.0),
        tmp_path / "codes.csv",
        save(tmp_path / "bare.sav", rows(1, 4)),
        save(tmp_path / "renumbered.dta", rows(1, 0), grade={0: "high", 1: "low"}),
        save(tmp_path / "reworded.sav", rows(1, 4), grade={code: f"G{code}" for code in GRADES}),
    ]
    for source in sources:
        assert predict(source) == pytest.approx(wanted)
    with pytest.warns(UserWarning, match="9"):
        stray = predict(save(tmp_path / "stray.sav", rows(1, 4, 9), grade=GRADES))
    assert stray[:2] == pytest.approx(wanted)


def test_codes_that_were_numbers_stay_so_when_every_new_one_has_a_label(frame, tmp_path):
    ends = {1: "least", 7: "most"}
    model = of.cross_validate("y ~ grade", save(tmp_path / "a.sav", frame, grade=ends)).refit()
    new = pd.DataFrame({"grade": [1, 7]})
    assert model.predict(save(tmp_path / "b.sav", new, grade=ends)) == pytest.approx(
        model.predict(new)
    )
    assert model.predict({"grade": ["least", "most"]}) == pytest.approx(model.predict(new))


@pytest.mark.parametrize(("event", "code"), [(None, 1), ("Survived", 0), (0, 0), ("1", 1)])
def test_the_event_is_the_higher_code_unless_a_label_or_code_is_named(frame, tmp_path, event, code):
    frame = frame.assign(died=(frame.x > 1) * 1)
    path = save(tmp_path / "t.dta", frame, died={0: "Survived", 1: "Died"})
    model = of.cross_validate("died ~ 1", path, event=event, **FOLDS).refit()
    assert model.predict(frame)[0] == pytest.approx((frame.died == code).mean())


def test_segments_take_a_condition_on_the_codes(frame, labelled):
    coded, plain = (
        of.cross_validate("y ~ x", data, by="cut(grade, [2])", **FOLDS).to_dict()["segments"]
        for data in (labelled, frame)
    )
    assert coded == plain
