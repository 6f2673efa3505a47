"""Being a good guest in a notebook: displays, the user's own axes, the pandas index and fonts."""

import os
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import font_manager, pyplot

import outfold as of

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

SETUP = """
import outfold as of
from outfold.data.simulated import motor_portfolio
data = motor_portfolio(300).to_pandas()
result = of.cross_validate(["power ~ age", "power ~ area"], data, metrics="r2", by="fuel")
"""


@pytest.mark.slow
def test_a_notebook_shows_each_thing_once_under_a_real_kernel(monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
    cells = {
        SETUP: [],
        "result": ["text/html"],
        "result.plot()": ["image/png"],
        "figure = result.plot('lift')": ["image/png"],
        "from matplotlib import pyplot; pyplot.plot([1, 2]);": ["image/png"],
        "result.plot(ax=pyplot.subplots()[1]);": ["image/png"],
        "result.exhibit('segments')": ["text/html"],
        "of.audit('power ~ age', data)": ["text/html"],
        "of.learning_curve('power ~ age', data, sizes=[0.5, 1]).plot()": ["image/png"],
    }
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    nbclient.NotebookClient(notebook, timeout=300).execute()
    for cell, wanted in zip(notebook.cells, cells.values(), strict=True):
        shown = [kind for out in cell.outputs for kind in out.get("data", [out["output_type"]])]
        assert [kind for kind in shown if kind != "text/plain"] == wanted, cell.source


def test_exhibits_audits_and_curves_have_a_text_and_an_html_form(clinical, patients):
    name = "<b>m</b>"
    shown = {
        "(missing)": clinical.exhibit("segments"),
        "Optimism": of.audit({name: "screen(x ~ z + died, keep=1)"}, patients, folds=3),
        "training": of.learning_curve({name: "x ~ z"}, patients, sizes=[0.5, 1], folds=3),
        "jackknife SE": of.jackknife(lambda rows: {name: rows["x"].mean()}, patients),
    }
    for words, thing in shown.items():
        page = thing._repr_html_()
        assert words in repr(thing)
        assert words in page
        assert "<table" in page
        assert name not in page
        assert max(map(len, repr(thing).splitlines())) <= 100


def test_a_plot_goes_into_the_user_s_axes(clinical, patients):
    figure, axes = pyplot.subplots(2, 2)
    assert clinical.plot("roc", ax=axes[0, 0]) is figure
    assert clinical.exhibit("calibration").plot(ax=axes[1]) is figure
    of.learning_curve("x ~ z", patients, sizes=[0.5, 1], folds=3).plot(ax=axes[0, 1])
    assert pyplot.get_fignums() == [figure.number]
    assert all(one.lines for one in axes.flat)
    assert axes[1, 1].get_title().startswith("one: slope")
    with pytest.raises(of.OutfoldError, match="ax must be"):
        clinical.plot(ax=figure)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([f"p{row}" for row in range(60)]),
        pd.date_range("2024-01-01", periods=60, tz="Europe/Oslo"),
        pd.MultiIndex.from_product([[*"abc"], range(20)]),
        pd.Index(range(100, 40, -1)),
    ],
    ids=["text", "dates", "several levels", "numbers"],
)
def test_predictions_and_notes_carry_the_pandas_index(index):
    x = np.random.default_rng(0).normal(size=60)
    data = pd.DataFrame({"x": x, "y": x + 100 * (np.arange(60) == 7)}, index=index)
    data.iloc[2, 0] = np.nan
    result = of.cross_validate("y ~ x", data, predictions="held_out.csv")
    assert list(result.predictions["index"]) == list(index.delete(2))
    assert pl.read_csv("held_out.csv").columns[:2] == ["row", "index"]
    (note,) = (note for note in result.notes if note["code"] == "dominated_loss")
    assert "row 7 (counting from 0; index " in note["message"]
    assert str(index[7]) in note["message"]
    assert "index" not in of.cross_validate("y ~ x", data.reset_index(drop=True)).predictions


def test_labels_in_other_scripts_get_a_font_that_has_them(patients):
    if not any("CJK" in font.name for font in font_manager.fontManager.ttflist):
        pytest.skip("No installed font has these scripts.")
    data = patients.with_columns(市=pl.col("site").replace({"Oslo": "東京", "Graz": "서울"}))
    result = of.cross_validate({"模型": "x ~ z"}, data, by="市", folds=3)
    with warnings.catch_warnings(action="error"):
        result.plot("segments").savefig("own.png")
        result.plot("segments", ax=pyplot.subplots()[1]).savefig("given.png")
