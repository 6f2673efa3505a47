"""A run keeps its linear models as data. No later release may read them otherwise."""

import dataclasses
import hashlib
import json
import re
import shutil
import zipfile
from pathlib import Path
from typing import get_type_hints

import numpy as np
import polars as pl
import pytest
from command_line import outfold
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal
from rating_engine import tallied_totals

import outfold as of
from outfold.base.serialization import FORMS, Stored, stored_as
from outfold.storage.result_data import FORMAT
from outfold.storage.run_folder import as_json
from outfold.storage.stored_models.archive import gives_its_prices, pack_models, unpack_models
from outfold.storage.stored_models.codec import ModelReader, ModelWriter
from outfold.storage.stored_models.schema import EXPRESSIONS
from outfold.storage.stored_models.upgrade import upgrade_format_2
from outfold.terms.bases import Standardiser
from outfold.terms.functions import BASES

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

FIXTURES = Path(__file__).parent.parent / "fixtures"
EXPECTED = {
    f"{file.parent.name}/{run}": models
    for file in sorted(FIXTURES.glob("format-*/expected.json"))
    for run, models in json.loads(file.read_text()).items()
}
CONTAINERS = {"array", "map", "list", "texts", "float", "expression"}
# None of these bears on a prediction, a coefficient or a table. Decide so before adding to it.
NOT_KEPT = {
    "model": {"kind", "training", "intervals"},  # The run's summary holds the intervals.
    "given": {"is_score"},
    "glm": {
        "maximised",
        "fitted_theta",
        "chosen",
        "strengths",
        "freedom",
        "deviance",
        "hessian",
        "rank",
    },
    "multinomial": {"trained", "chosen"},
    "tuned": {"learner", "curve"},
    "learned": {"learner"},
    "formula": {"dotted"},
    "timeline": {"duration"},
}
NOT_KEPT["cox"] = NOT_KEPT["glm"] | {"smearing", "dispersion"}  # It has neither.


def archive(run):
    return next(Path(run).rglob("models.zip"))


def json_objects(run):
    """Return every object in the JSON of a run's models."""
    objects = []
    with zipfile.ZipFile(archive(run)) as opened:
        json.loads(
            opened.read("models.json"), object_hook=lambda data: objects.append(data) or data
        )
    return objects


def heads_in(tree):
    head, *rest = tree
    return {head}.union(*map(heads_in, rest[len(EXPRESSIONS[head][1]) :]))


def test_the_fixture_holds_every_tag_and_key():
    runs = [FIXTURES / run for run in EXPECTED if run.startswith(f"format-{FORMAT}")]
    records = [record for run in runs for record in json_objects(run) if "tag" in record]
    keys = {record["tag"]: record.keys() - {"tag", "id"} for record in records}
    assert keys.keys() == FORMS.keys() | CONTAINERS
    assert all(keys[tag] <= form.attributes.keys() for tag, form in FORMS.items())
    trees = [record["tree"] for record in records if record["tag"] == "expression"]
    assert set().union(*map(heads_in, trees)) == EXPRESSIONS.keys()


def test_the_manual_lists_the_tags_of_the_code():
    page = (FIXTURES.parent.parent / "docs" / "stored-models.md").read_text()
    first_cells = re.findall(r"^\| (`.*?) \|", page, flags=re.MULTILINE)
    listed = re.findall(r"`(\w+)`", " ".join(first_cells))
    assert sorted(listed) == sorted([*FORMS, *CONTAINERS, *EXPRESSIONS])


def fields_without_a_key(dataclass, paths):
    for field in dataclasses.fields(dataclass):
        inner = [path.partition(".")[2] for path in paths if path.startswith(f"{field.name}.")]
        if inner:
            yield from fields_without_a_key(get_type_hints(dataclass)[field.name], inner)
        elif field.init and field.name not in paths:
            yield field.name


def test_no_new_field_or_basis_is_left_out_unawares():
    assert set(BASES.values()) <= {form.dataclass for form in FORMS.values()}
    for tag, dataclass, attributes in FORMS.values():
        assert {*fields_without_a_key(dataclass, attributes.values())} == NOT_KEPT.get(tag, set())
    for node_class, attributes in EXPRESSIONS.values():
        assert {*fields_without_a_key(node_class, attributes)} <= {"parts"}


def models_of(run):
    format = json.loads((run / "run.json").read_text())["outfold_format"]
    return unpack_models(archive(run).read_bytes(), format)


def repacked(run):
    return pack_models([model for model, _ in models_of(run).values()])[0]


@pytest.mark.parametrize("run", EXPECTED)
def test_renaming_every_class_changes_no_file(run):
    before = repacked(FIXTURES / run)
    classes = classes_below(Stored) | {form.dataclass for form in FORMS.values()}
    names = {dataclass: (dataclass.__name__, dataclass.__qualname__) for dataclass in classes}
    try:
        for number, dataclass in enumerate(classes):
            dataclass.__name__ = dataclass.__qualname__ = f"Renamed{number}"
        assert repacked(FIXTURES / run) == before
    finally:
        for dataclass in classes:
            dataclass.__name__, dataclass.__qualname__ = names[dataclass]


def classes_below(base):
    return {base}.union(*map(classes_below, base.__subclasses__()))


def test_a_class_declared_elsewhere_with_other_fields_reads_the_same_data(monkeypatch):
    stored = ModelWriter().write(Standardiser(2.0, 3.0))
    assert stored == {"tag": "standardised", "mean": 2.0, "spread": 3.0}
    monkeypatch.setitem(FORMS, "standardised", FORMS["standardised"])  # To be put back afterwards.
    del FORMS["standardised"]

    @stored_as("standardised", mean="centre", spread="deviation")
    @dataclasses.dataclass
    class ZScore:
        deviation: float
        centre: float

    assert ModelReader({}, most_values=10).read(stored) == ZScore(deviation=3.0, centre=2.0)
    assert ModelWriter().write(ZScore(deviation=3.0, centre=2.0)) == stored
    with pytest.raises(ValueError, match="'standardised' is taken by ZScore"):
        stored_as("standardised")(Standardiser)


def test_equal_arrays_and_long_lists_of_texts_are_stored_once():
    writer, levels = ModelWriter(), tuple(f"level {number}" for number in range(20))
    stored = json.dumps(writer.write([(np.arange(3), dict.fromkeys(levels, 0.5)) for _ in "ab"]))
    assert (len(writer.arrays), stored.count("level 19")) == (2, 1)
    first, second = ModelReader(writer.arrays, most_values=100).read(json.loads(stored))
    assert first[0] is second[0]
    assert first[1] == second[1] == dict.fromkeys(levels, 0.5)


def test_the_upgrade_reads_each_container_of_format_2():
    numbers = {"numbers": [{"texts": ["a", "b"]}, {"array": "array0"}]}
    old = {"pairs": [["x", numbers], ["y", {"tuple": [{"same": 0}, [{"float": "inf"}]]}]]}
    (entry,) = upgrade_format_2([[old, None]])
    value = ModelReader({"array0": np.array([1.0, 2.0])}, most_values=100).read(entry["model"])
    assert value == {"x": {"a": 1.0, "b": 2.0}, "y": (("a", "b"), [np.inf])}


@pytest.mark.parametrize("run", [run for run in EXPECTED if run.startswith("format-2")])
def test_an_upgraded_model_has_every_key_and_survives_the_present_format(run):
    with np.load(archive(FIXTURES / run)) as arrays:
        upgraded = json.dumps(upgrade_format_2(json.loads(arrays["json"].tobytes())))
    json.loads(upgraded, object_hook=lambda data: assert_has_every_key(data) or data)
    again = unpack_models(repacked(FIXTURES / run), FORMAT)
    for name, (_, prices) in models_of(FIXTURES / run).items():
        assert gives_its_prices(again[name][0], prices)


def assert_has_every_key(record):
    if record.get("tag") in FORMS:
        assert record.keys() - {"tag", "id"} == FORMS[record["tag"]].attributes.keys()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("run", EXPECTED)
def test_a_saved_run_still_gives_the_same_prices_and_tables(run, is_saved_again):
    result = of.load(FIXTURES / run)
    if is_saved_again:
        result.save("copy")
        result = of.load("copy")
    for name, expected in EXPECTED[run].items():
        model = result.refit(name)
        prices = model.predict((FIXTURES / run).with_name("new.csv"))
        assert_allclose(prices, np.array(expected["predictions"], dtype=float), rtol=1e-12)
        if "base" not in expected:
            continue
        rating = model.rating_table()
        assert rating.base == pytest.approx(expected["base"], rel=1e-12)
        sums = {term: tallied_totals(model, rating, term) for term in rating.tables}
        assert sums == {
            term: pytest.approx(totals, rel=1e-9) for term, totals in expected["sums"].items()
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
    is_format_2 = "json" in arrays
    text = bytes(arrays.pop("json" if is_format_2 else "models.json")).decode()
    content = (change(text, arrays) or text).encode()
    with archive("run").open("wb") as file:
        np.savez(
            file, **arrays, **({"json": np.frombuffer(content, np.uint8)} if is_format_2 else {})
        )
    if not is_format_2:
        with zipfile.ZipFile(archive("run"), "a") as opened:
            opened.writestr("models.json", content)
    run = json.loads(Path("run/run.json").read_text())
    run["models"]["sha256"] = hashlib.sha256(archive("run").read_bytes()).hexdigest()
    Path("run/run.json").write_bytes(as_json(run))


def doubling(text, arrays):
    """Add a choice that is small in the file, and has 2 ** 60 parts when it is printed."""
    lists = [{"tag": "list", "id": 1000, "items": []}]
    lists += [{"tag": "list", "id": n + 1, "items": [{"id": n}] * 2} for n in range(1000, 1060)]
    entries = json.loads(text)
    entries[0]["model"]["choices"] = {"tag": "map", "keys": ["x"], "values": [lists]}
    return json.dumps(entries)


def doubling_in_format_2(text, arrays):
    nodes = [{"Name": {"name": "x"}}]
    nodes += [{"Brackets": {"parts": {"tuple": [{"same": n}] * 2}}} for n in range(60)]
    return json.dumps([[nodes, None]])


def replacing(old, new):
    def change(text, arrays):
        assert old in text
        return text.replace(old, new)

    return change


def shorter_arrays(text, arrays):
    arrays |= {name: array[:-1] for name, array in arrays.items() if array.dtype == float}


ANY_FORMAT = {
    "shorter arrays": shorter_arrays,
    "a pickle": lambda _, arrays: arrays.update(array1=np.array([{}], dtype=object)),
    "deep nesting": lambda *_: "[" * 100_000,
    "no models": lambda *_: "[]",
}
CHANGES = ANY_FORMAT | {
    "another tag": replacing('"glm"', '"Popen"'),
    "the name of a class": replacing('"glm"', '"LinearFit"'),
    "another key": replacing('"smearing"', '"deviance"'),
    "another type": replacing('"level":0.95', '"level":"high"'),
    "another size": replacing('"degree":3', '"degree":3000000000'),
    "another table": replacing(
        '"tables":{"tag":"map","keys":["area"', '"tables":{"tag":"map","keys":["zone"'
    ),
    "another head": replacing('["column","age"]', '["import","age"]'),
    "a column with parts": replacing('["column","age"]', '["column","age",["column","age"]]'),
    "a reference to nothing": replacing('{"id":0}', '{"id":-1}'),
    "endless doubling": doubling,
}
CHANGES_TO_FORMAT_2 = ANY_FORMAT | {
    "another class": replacing('"LinearFit"', '"Popen"'),
    "a class of ours outside the format": replacing('"Link"', '"Remark"'),
    "another field": replacing('"smearing"', '"deviance"'),
    "another type": replacing('"level": 0.95', '"level": "high"'),
    "endless doubling": doubling_in_format_2,
}


def assert_each_is_refused(changes, capsys):
    shutil.copytree("run", "whole")
    rewrite(lambda *_: None)
    assert outfold("tariff run", capsys).code == 0
    for name, change in changes.items():
        shutil.copytree("whole", "run", dirs_exist_ok=True)
        rewrite(change)
        ran = outfold("tariff run", capsys)
        assert (ran.code, "models.zip is missing, damaged" in ran.err) == (2, True), name


def test_a_damaged_file_of_format_2_gives_a_clear_error(capsys):
    shutil.copytree(FIXTURES / "format-2" / "lags", "run")
    assert_each_is_refused(CHANGES_TO_FORMAT_2, capsys)


def test_a_damaged_or_hostile_file_gives_a_clear_error(result, capsys):
    assert_each_is_refused(CHANGES, capsys)
    archive("run").write_bytes(b"PK")
    assert "models.zip is missing, damaged" in outfold("tariff run", capsys).err
    assert outfold("report run", capsys).code == 0


def test_a_model_that_would_price_otherwise_is_refused(result):
    rewrite(replacing('"link":"log"', '"link":"sqrt"'))
    with pytest.raises(of.OutfoldError, match="no longer gives the prices"):
        of.load("run").refit()


@pytest.mark.slow
def test_a_long_sweep_is_small_and_every_candidate_has_its_table(motor):
    sweep = of.Ridge("power ~ age + area + bonus", penalty=of.Sweep(np.geomspace(1, 1e-3, 200)))
    result = of.cross_validate(sweep, motor, folds=3, out="run")
    assert archive("run").stat().st_size < 200 * 1_200
    assert sum(file.file_size for file in zipfile.ZipFile(archive("run")).infolist()) < 200 * 4_000
    last = result.to_dict()["models"][-1]["name"]
    rating = of.load("run").refit(last).rating_table()
    assert rating.base == result.refit(last).rating_table().base
    assert "only for its leading models" in repr(rating).replace("\n ", "")


def test_a_model_that_there_was_no_room_for_is_refitted(motor, monkeypatch, capsys):
    monkeypatch.setattr("outfold.storage.stored_models.archive.MOST_BYTES", 1)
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
