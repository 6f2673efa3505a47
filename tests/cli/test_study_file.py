import json
from pathlib import Path

import pytest
from command_line import outfold

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

STUDY = """
data = "../motor.csv"
family = "poisson"
exposure = "years"
folds = 3
ordered = true
predictions = "held_out.csv"

[models]
base = "claims ~ age"
weight = "base + area"
"""


@pytest.fixture
def study(motor):
    motor.head(400).write_csv("motor.csv")
    Path("studies").mkdir()
    (path := Path("studies/study.toml")).write_text(STUDY)
    return path


def test_a_study_file_equals_its_options_and_its_paths_start_from_it(study, capsys):
    typed = (
        "compare motor.csv --family poisson --exposure years --folds 3 --ordered --json "
        "-m 'base: claims ~ age' -m 'weight: base + area'"
    )
    from_file = outfold(f"compare {study} --json", capsys)
    assert (from_file.code, from_file.out) == (0, outfold(typed, capsys).out)
    assert Path("studies/held_out.csv").exists()


def test_options_override_the_file(study, capsys):
    line = f"compare {study} --json --folds 4 --no-ordered -m 'claims ~ 1' --predictions here.csv"
    result = json.loads(outfold(line, capsys).out)
    assert (result["folds"]["count"], result["sweeps"], result["best"]) == (4, [], "claims ~ 1")
    assert [path.as_posix() for path in Path().rglob("he*.csv")] == ["here.csv"]


def test_a_file_saved_on_windows_with_a_list_of_models_is_read(study, capsys):
    text = 'data = "../motor.csv"\r\nheader-row = 1\r\nmodel = ["a: power ~ age"]\r\n'
    study.write_bytes(text.encode("utf-8-sig"))
    assert json.loads(outfold(f"compare {study} --json", capsys).out)["best"] == "a"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("exposure =", "exposur =", "Did you mean 'exposure'?"),
        ("ordered = true", 'ordered = "yes"', "ordered must be true or false"),
        ('"years"', "7", "exposure must be text"),
        ('"poisson"', "poisson", "line 3"),
        ('data = "../motor.csv"', "", "names no data"),
        ("[models]", "[models]\nseed = 4", "seed stands under [models]"),
        ("[models]", '[models]\ngroup = "policy"', "group stands under [models]"),
        ("weight = ", "v1.2 = ", "needs quotes"),
    ],
)
def test_a_mistake_gets_one_message_that_names_it(study, capsys, old, new, message):
    study.write_text(STUDY.replace(old, new))
    ran = outfold(f"compare {study}", capsys)
    assert (ran.code, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert message in ran.err
