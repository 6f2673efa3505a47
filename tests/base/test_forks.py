"""A forked child finishes, or says why it cannot. It never hangs."""

import subprocess
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Needs fork.")]

PROGRAM = """
import multiprocessing
import numpy as np
import polars as pl

X, y = np.random.default_rng(0).normal(size=(2, 3000))
data = {{"x": X, "y": y}}
open("t.csv", "w").write("x,y\\n" + "".join(f"{{a}},{{b}}\\n" for a, b in zip(X, y)))
{parent}

def work():
    import outfold as of
    for call in {calls!r}:
        try:
            eval(call)
            print("finished", flush=True)
        except of.OutfoldError as error:
            print("refused" if "get_context('spawn')" in str(error) else error, flush=True)

child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join(60)
child.kill()
"""
FROM_A_FILE = "of.cross_validate('y ~ x', 't.csv')"
BOOSTED = "of.cross_validate('boost(y ~ x, max_iter=2)', data, folds=2)"


def outcomes(folder, parent, *calls):
    command = [sys.executable, "-c", PROGRAM.format(parent=parent, calls=calls)]
    return subprocess.check_output(command, cwd=folder, text=True).splitlines()


def test_a_child_is_refused_once_its_parent_has_read_a_file(tmp_path):
    parent = f"import outfold as of; result = {FROM_A_FILE}; result.save('run')"
    calls = [FROM_A_FILE, "of.audit('y ~ x', 't.csv')", "of.load('run')", "result.predictions"]
    calls += ["result.table", "result.report('r.html')", "result.save('b')", "result.refit()"]
    assert outcomes(tmp_path, parent, *calls) == ["refused"] * len(calls)


def test_a_child_is_refused_even_if_only_it_imports_outfold(tmp_path):
    assert outcomes(tmp_path, "pl.read_csv('t.csv')", FROM_A_FILE) == ["refused"]


def test_a_child_works_if_its_parent_had_only_imported_outfold(tmp_path):
    parent = "from outfold import cross_validate"
    assert outcomes(tmp_path, parent, FROM_A_FILE) == ["finished"]


def test_a_child_can_boost_after_its_parent_has_used_openmp(tmp_path):
    parent = (
        "from sklearn import ensemble as e; e.HistGradientBoostingRegressor().fit(X[:, None], y)"
    )
    assert outcomes(tmp_path, parent, BOOSTED) == ["finished"]
