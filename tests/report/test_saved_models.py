"""Format 2 keeps a run's linear models as data. No later release may read them otherwise."""

import dataclasses
import hashlib
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import outfold
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal
from rating_engine import lines_holding

import outfold as of
from outfold.api import saved_models
from outfold.api.run_folder import as_json
from outfold.terms.functions import BASES

FIXTURE = Path(__file__).parent.parent / "fixtures" / "format-2"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
# None of these bears on a prediction, a coefficient or a table. Decide so before adding to it.
NOT_KEPT = {
    "FittedModel": {"kind", "training"},
    "LinearFit": {
        "maximised",
        "fitted_theta",
        "chosen",
        "dispersion",
        "strengths",
        "freedom",
        "deviance",
    },
    "MultinomialFit": {"trained", "chosen"},
    "Chosen": {"learner", "curve"},
    "LearnedFit": {"learner"},
    "Solution": {"rank"},
    "Formula": {"dotted"},
}


def archive(run):
    return next(Path(run).rglob("models.zip"))


def test_the_stored_names_include_those_that_the_fixture_holds():
    found = {}

    def note(content):
        (kind, fields), *_ = content.items() or [("", None)]
        if kind[:1].isupper():
            found[kind] = tuple(fields)
        return content

    for run in EXPECTED:
        with np.load(archive(FIXTURE / run)) as arrays:
            json.loads(arrays["json"].tobytes(), object_hook=note)
    listed = {kind.__name__: set(names) for kind, names in saved_models.FORMAT.items()}
    assert all(set(names) <= listed[kind] for kind, names in found.items())


def test_no_new_field_or_basis_is_left_out_unawares():
    assert set(BASES.values()) <= saved_models.FORMAT.keys()
    for kind, names in saved_models.FORMAT.items():
        every = {field.name for field in dataclasses.fields(kind) if field.init}
        assert every - set(names) == NOT_KEPT.get(kind.__name__, set())


def sums_of_stored_lines(model, rating, term):
    """Return a table's totals over the risks that the run tallied. It now has lines for others."""
    table, cells = rating.tables[term], model.gathered.tables[term]
    points = cells.points()
    risks = {axis.column: axis.key_type.series(points[axis.column]) for axis in cells.axes}
    lines = table[lines_holding(table, pl.DataFrame(risks)).argmax(axis=1)]
    return (*lines[:, -4:-1].sum().row(0), table[:, -1].sum())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("run", EXPECTED)
def test_a_run_of_format_2_still_gives_the_same_prices_and_tables(run):
    result = of.load(FIXTURE / run)
    for name, expected in EXPECTED[run].items():
        model = result.refit(name)
        found = model.predict(FIXTURE / "new.csv")
        assert_allclose(found, np.array(expected["predictions"], dtype=float), rtol=1e-12)
        if "base" not in expected:
            continue
        rating = model.rating_table()
        assert rating.base == pytest.approx(expected["base"], rel=1e-12)
        sums = {term: sums_of_stored_lines(model, rating, term) for term in rating.tables}
        assert sums == {
            term: pytest.approx(one, rel=1e-9) for term, one in expected["sums"].items()
        }
        assert model.effects.height == expected["effects"]
    assert result.plot("effects").axes


@pytest.fixture
def result(motor):
    models = {"m": "claims ~ area + s(age) + band(power, 2)"}
    return of.cross_validate(models, motor, family="poisson", exposure="years", folds=3, out="run")


def test_a_loaded_model_is_the_very_one_that_was_validated(result, motor):
    of.load("run").save("copy")
    ours, loaded = result.refit(), of.load("copy").refit()
    assert_array_equal(loaded.predict(motor), ours.predict(motor))
    assert (repr(loaded), loaded.choices) == (repr(ours), ours.choices)
    assert_frame_equal(loaded.effects, ours.effects, check_exact=True)
    assert repr(loaded.rating_table({"age": 30})) == repr(ours.rating_table({"age": 30}))


def rewrite(change):
    """Change the run's models as someone would who also knew to mend its hash."""
    with np.load(archive("run")) as opened:
        arrays = dict(opened)
    text = change(arrays["json"].tobytes().decode(), arrays) or arrays["json"].tobytes().decode()
    with archive("run").open("wb") as file:
        np.savez(file, **arrays | {"json": np.frombuffer(text.encode(), np.uint8)})
    run = json.loads(Path("run/run.json").read_text())
    run["models"]["sha256"] = hashlib.sha256(archive("run").read_bytes()).hexdigest()
    Path("run/run.json").write_bytes(as_json(run))


def doubling(text, arrays):
    nodes = [{"Name": {"name": "x"}}]
    nodes += [{"Brackets": {"parts": {"tuple": [{"same": at}] * 2}}} for at in range(60)]
    return json.dumps(nodes)


def shorter_arrays(text, arrays):
    arrays |= {name: one[:-1] for name, one in arrays.items() if one.dtype == float}


CHANGES = {
    "another class": lambda text, _: text.replace('"LinearFit"', '"Popen"'),
    "a class of ours outside the format": lambda text, _: text.replace('"Link"', '"Remark"'),
    "another field": lambda text, _: text.replace('"smearing"', '"deviance"'),
    "another type": lambda text, _: text.replace('"level": 0.95', '"level": "high"'),
    "another size": lambda text, _: text.replace('"degree": 3', '"degree": 3000000000'),
    "another table": lambda text, _: text.replace('[["area", {"Cells"', '[["zone", {"Cells"'),
    "shorter arrays": shorter_arrays,
    "a pickle": lambda _, arrays: arrays.update(array1=np.array([{}], dtype=object)),
    "deep nesting": lambda *_: "[" * 100_000,
    "endless doubling": doubling,
    "no models": lambda *_: "[]",
}


def test_a_damaged_or_hostile_file_gives_a_clear_error(result, capsys):
    shutil.copytree("run", "whole")
    rewrite(lambda *_: None)
    assert outfold("tariff run", capsys).code == 0
    for name, change in CHANGES.items():
        shutil.copytree("whole", "run", dirs_exist_ok=True)
        rewrite(change)
        ran = outfold("tariff run", capsys)
        assert (ran.code, "models.zip is missing, damaged" in ran.err) == (2, True), name
    archive("run").write_bytes(b"PK")
    assert "models.zip is missing, damaged" in outfold("tariff run", capsys).err
    assert outfold("report run", capsys).code == 0


def test_a_model_that_would_price_otherwise_is_refused(result):
    rewrite(lambda text, _: text.replace('{"Link": {"name": "log"}}', '{"Link": {"name": "sqrt"}}'))
    with pytest.raises(of.OutfoldError, match="no longer gives the prices"):
        of.load("run").refit()


@pytest.mark.slow
def test_a_long_sweep_is_small_and_every_candidate_has_its_table(motor):
    sweep = of.Ridge("power ~ age + area + bonus", penalty=of.Sweep(np.geomspace(1, 1e-3, 200)))
    result = of.cross_validate(sweep, motor, folds=3, out="run")
    assert archive("run").stat().st_size < 200 * 1_200
    assert sum(one.file_size for one in zipfile.ZipFile(archive("run")).infolist()) < 200 * 4_000
    last = result.to_dict()["models"][-1]["name"]
    rating = of.load("run").refit(last).rating_table()
    assert rating.base == result.refit(last).rating_table().base
    assert "only for its leading models" in repr(rating).replace("\n ", "")


def test_a_model_that_there_was_no_room_for_is_refitted(motor, monkeypatch, capsys):
    monkeypatch.setattr(saved_models, "MOST_BYTES", 1)
    motor.write_parquet("motor.parquet")
    result = of.cross_validate(["power ~ age", "power ~ area"], "motor.parquet", out="run")
    name = result.to_dict()["models"][1]["name"]
    assert "refitted" in outfold(f"predict run motor.parquet -m '{name}'", capsys).err
    assert outfold(f"tariff run -m '{name}'", capsys).code == 0


@pytest.mark.slow
def test_very_many_levels_take_about_a_hundred_bytes_each():
    rng = np.random.default_rng(0)
    level = rng.integers(0, 20_000, 80_000)
    data = pl.DataFrame({"g": level, "y": rng.normal(size=20_000)[level] + rng.normal(size=80_000)})
    of.cross_validate("y ~ random(g)", data, out="run")
    assert archive("run").stat().st_size + Path("run/run.json").stat().st_size < 20_000 * 130
    assert of.load("run").refit().rating_table().tables["random(g)"].height == data["g"].n_unique()
