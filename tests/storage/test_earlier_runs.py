"""A run is trusted only as it was saved, and neither a later run nor a kill loses it."""

import json
import os
import shutil
from pathlib import Path

import pytest

import outfold as of

pytestmark = pytest.mark.usefixtures("in_a_new_folder")


@pytest.fixture(autouse=True)
def data_file(motor, in_a_new_folder):
    motor.head(60).write_csv("motor.csv")


def save(models="old: power ~ age", **options):
    return of.cross_validate(models, "motor.csv", **{"folds": 2, "out": "run", **options})


def earlier():
    return sorted(Path("run").glob("earlier/*"))


@pytest.mark.parametrize(
    ("models", "options"),
    [
        ("new: power ~ age", {}),
        ("old: power ~ bonus", {}),
        ("old: power ~ age", {"family": "gamma"}),
        ("old: power ~ age", {"where": "age > 30"}),
        ("old: bonus ~ age", {"overwrite": True}),
    ],
)
def test_a_run_with_a_model_that_the_next_lacks_is_kept_whole(models, options):
    first = save(["old: power ~ age", "tree: tree(power ~ age)"])
    with pytest.warns(UserWarning, match="is kept in 'run/earlier/"):
        save([models, "tree(~ age)"], **options)
    shutil.copytree(".", "../moved" + Path.cwd().name)
    (folder,) = earlier()
    kept = of.load(Path("../moved" + Path.cwd().name) / folder)
    Path("motor.csv").unlink()  # The copy must find its own data, for the tree.
    assert kept.to_dict() == first.to_dict()
    assert kept.refit("tree").predict({"age": [40]}) == first.refit("tree").predict({"age": [40]})


def test_adding_a_model_or_changing_the_folds_keeps_nothing_aside():
    save()
    save(["old: power ~ age", "power ~ bonus"], seed=1, folds=3, loss="mae")
    assert earlier() == []


@pytest.mark.parametrize(
    "edit",
    [
        lambda run: run["result"].update(best="other"),
        lambda run: run["study"]["options"].update(seed=7),
        lambda run: run.pop("checksum"),
    ],
)
def test_an_edited_run_is_refused_and_the_remedy_keeps_it(edit):
    save()
    edit(run := json.loads(Path("run/run.json").read_text()))
    Path("run/run.json").write_text(json.dumps(run))
    with pytest.raises(of.OutfoldError, match=r"run\.json has been edited.*--overwrite"):
        of.load("run")
    save(overwrite=True)
    assert of.load("run").best == "old"
    assert json.loads((earlier()[0] / "run.json").read_text()) == run


def test_other_line_endings_are_no_edit():
    save()
    path = Path("run/run.json")
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert of.load("run").best == "old"


@pytest.mark.parametrize("length", [0, 7, 900])
def test_a_run_that_was_cut_short_can_be_repeated(length):
    save()
    path = Path("run/run.json")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(of.OutfoldError, match="repeat the run"):
        of.load("run")
    save()
    assert of.load("run").best == "old"
    assert len(list(Path("run").glob("tables-*"))) == len(earlier()) == 1


@pytest.mark.parametrize("moment", ["lift.parquet", "run.json", "unfinished"])
def test_a_killed_save_leaves_nothing_once_it_is_repeated(moment, monkeypatch):
    """A copy of the folder, taken in the middle of a save, is what a kill would leave."""
    result = save("old: claims ~ age", family="poisson")

    def copying_first(action):
        def act(*paths):
            if Path(paths[-1]).name == moment:
                shutil.copytree("run", "killed")
            action(*paths)

        return act

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copying_first(os.replace))
        patch.setattr(os, "unlink", copying_first(os.unlink))
        result.save("run")
    assert len(list(Path("killed").glob("tables-*"))) == 2
    result.save("killed")
    names = {path.name.partition("-")[0]: path for path in Path("killed").iterdir()}
    assert names.keys() - {"lock"} == {"run.json", "tables", "work"}
    assert len(list(Path("killed").glob("tables-*"))) == 1
