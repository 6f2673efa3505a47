"""What a programmer meets: signatures, help, types and scikit-learn's protocol."""

import inspect
import pickle
import re
import subprocess
import sys

import keywords
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import outfold as of
from outfold.engine.resuming import unknown_part
from outfold.models.model import Model
from outfold.options.declaration import declarations
from outfold.options.reading import ReadOptions
from outfold.options.study import DECLARED

PUBLIC = [getattr(of, name) for name in of.__all__]
MODEL_CLASSES = [kind for kind in PUBLIC if isinstance(kind, type) and issubclass(kind, Model)]
ROWS = {"x": [1.0, 2, 3, 4, 5, 6], "y": [2.0, 1, 4, 3, 6, 6]}
SHARED_OPTIONS = ("family", "exposure", "group", "folds", "seed", "sheet")


def explains(function, name):
    return re.search(rf"^    {name}: \S", inspect.getdoc(function), re.MULTILINE)


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (of.cross_validate, DECLARED),
        (of.audit, DECLARED),
        (of.GLM().fit, DECLARED),
        (of.learning_curve, ("sizes", *SHARED_OPTIONS)),
        (of.jackknife, ("model", *SHARED_OPTIONS)),
        (of.FittedModel.predict, declarations(ReadOptions)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_notebook_can_complete_and_explain_each_option(function, names):
    parameters = inspect.signature(function).parameters
    for name in names:
        assert parameters[name].kind is inspect.Parameter.KEYWORD_ONLY
        assert explains(function, name)


@pytest.mark.parametrize("function", [of.learning_curve, of.jackknife])
def test_an_option_that_a_function_refuses_is_not_offered(function):
    assert "baseline" not in inspect.signature(function).parameters


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(of.OutfoldError, match="Did you mean 'exposure'"):
        of.cross_validate("y ~ x", ROWS, expsure="x")
    with pytest.raises(of.OutfoldError, match="Did you mean 'exposure'"):
        of.GLM("y ~ x").fit(ROWS, expsure="x")


def test_the_typed_keywords_are_those_that_are_declared():
    assert keywords.FILE.read_text() == keywords.source(), "Run python tests/keywords.py."


@pytest.mark.slow
def test_a_type_checker_knows_every_public_name_and_keyword(tmp_path):
    right = [
        'of.cross_validate("y ~ x", "a.csv", metrics=["auc"], where=["x > 0"], text="id", seed=1)',
        'of.Tune(of.Lasso("y ~ x", penalty={0.1, 1.0})).fit("a.csv", group="g").fitted_.rows',
        'of.Forest("y ~ x", max_depth=3)',
    ]
    wrong = [
        'of.cross_validate("y ~ x", "a.csv", expsure="e")',
        'of.audit("y ~ x", "a.csv", seed="1")',
        'of.learning_curve("y ~ x", "a.csv", fold=5)',
        'of.jackknife(len, "a.csv", levels=0.9)',
        'of.GLM().fit("a.csv", groups="g")',
        'of.load("run").refit().predict("a.xlsx", shet="2024")',
        'of.Lasso("y ~ x", l1_ratio=0.5)',
        "of.Laso",
    ]
    revealed = [f"reveal_type(of.{name})" for name in of.__all__]
    lines = ["import outfold as of", *right, *wrong, *revealed]
    (tmp_path / "use.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "use.py"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    refused = {lines[int(line) - 1] for line in re.findall(r"use\.py:(\d+): error", said)}
    assert refused == set(wrong), said
    assert said.count("Revealed type") == len(of.__all__)
    assert 'Revealed type is "Any"' not in said


@pytest.mark.parametrize("kind", MODEL_CLASSES, ids=lambda kind: kind.__name__)
def test_a_models_help_explains_each_argument(kind):
    for name in inspect.signature(kind).parameters:
        assert explains(kind, name), name


@pytest.mark.parametrize(
    ("model", "change", "changed"),
    [
        (of.Lasso("y ~ x"), {"penalty": 2}, "lasso(y ~ x, penalty=2)"),
        (of.Tree("y ~ x", max_depth=2), {"max_depth": 3}, "tree(y ~ x, max_depth=3)"),
        (of.LightGBM("y ~ x"), {"start": "y ~ z"}, "lightgbm(y ~ x, start=y ~ z)"),
        (of.Cap(of.KNN("y ~ x"), 9), {"model__k": 2}, "cap(knn(y ~ x, k=2), at=9)"),
        (of.Choose("y ~ x", "y ~ 1"), {"model": "y ~ z"}, "choose(y ~ z, y ~ 1)"),
        (
            of.Estimator(LinearRegression()),
            {"positive": True},
            "Estimator(LinearRegression(), ~ ., positive=true)",
        ),
    ],
    ids=str,
)
def test_setting_a_clones_parameters_leaves_the_model_alone(model, change, changed):
    before = repr(model)
    other = clone(model).set_params(**change)
    assert other.get_params().items() >= change.items()
    assert repr(other) == repr(pickle.loads(pickle.dumps(other))) == changed
    assert repr(model) == before


def test_a_models_fields_are_its_parameters():
    model = of.ElasticNet("y ~ x", penalty=2)
    assert list(model.get_params()) == list(inspect.signature(of.ElasticNet).parameters)
    assert model.set_params(l1_ratio=0.2).l1_ratio == 0.2
    with pytest.raises(of.OutfoldError, match="Did you mean 'penalty'"):
        model.set_params(penalti=1)


def test_work_is_never_resumed_for_a_model_inside_a_pipeline():
    # Its fields alone would miss its options, and so take one depth's work for another's.
    assert unknown_part(make_pipeline(of.Tree(max_depth=2))) == "Tree"
