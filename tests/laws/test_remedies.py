"""Remedies work: whatever a message says to type ends that error, as it is written."""

import ast
import re
from pathlib import Path

import pytest
import typer.main
from command_line import outfold
from laws import catalogue
from laws.studies import Case, SurvivalCase

import outfold as of
from outfold.cli.commands import app

pytestmark = pytest.mark.slow


def sentences_in_the_source():
    for path in sorted(Path(of.__file__).parent.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
                yield node.value


def test_every_flag_that_a_message_names_exists():
    group = typer.main.get_command(app)
    commands = [group, *group.commands.values()]
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    named = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*[a-z]", " ".join(sentences_in_the_source())))
    assert len(named) > 20
    assert named - flags <= {"--help"}


def as_arguments(case):
    """Return the model and the options as one dict of texts, in which a word can be replaced."""
    return {"models": case.model_for(case.data), **case.options}


def accepted(**features):
    cases = (Case(**features, response=name).fitting() for name in catalogue.RESPONSES)
    return next(case for case in (*cases, SurvivalCase(**features)) if case.is_accepted())


TEXT_MODELS = [word for word in catalogue.MODELS if word not in catalogue.USERS_MODELS]
FUNCTIONS = [name for name, text in catalogue.TERMS.items() if text.startswith(f"{name}(")]
WORDS = [
    *((word, "models", {"model": word}) for word in TEXT_MODELS),
    *((word, "models", {"term": word}) for word in FUNCTIONS if len(word) > 1),
    *((word, "metrics", {"metric": word}) for word in catalogue.METRIC_TEXTS),
    *((word, "folds", {"scheme": word}) for word in catalogue.KNOWN_SCHEMES),
]


@pytest.mark.parametrize(("word", "argument", "features"), WORDS, ids=[word for word, *_ in WORDS])
def test_the_word_offered_for_a_misspelt_one_is_the_one_meant(word, argument, features):
    case = accepted(**features)
    arguments = as_arguments(case)
    text = arguments[argument][0] if argument == "metrics" else arguments[argument]
    arguments[argument] = re.sub(rf"\b{word}\b", word + word[-1], text, count=1)
    with pytest.raises(of.OutfoldError) as refusal:
        of.cross_validate(data=case.data, y="y", **arguments)
    assert f"Did you mean {word!r}?" in str(refusal.value)


# Each has a refused command, where in its message the remedy is, and how that is then typed.
REFUSALS = [
    (
        "-m 'y ~ x' --exposure volume",
        r"Use (\w+) for counts",
        "-m 'y ~ x' --exposure volume --family {}",
    ),
    ("-m 'y ~ (1 | site)'", r"(random\(.*?\))", "-m 'y ~ {}'"),
    ("-m 'y ~ (1 | kind / site)'", r"(random\(.*?\))", "-m 'y ~ {}'"),
    ("-m 'y ~ (1 | kind:site)'", r"(random\(.*?\))", "-m 'y ~ {}'"),
    ("-m 'y ~ log10(x)'", r"Write (log\(.*?\))", "-m 'y ~ {}'"),
    ("-m 'given(quote)'", r"(--response)", "-m 'given(quote)' {} y"),
    ("-m 'y ~ x' --folds fold", r"write (column\(.*?\))", "-m 'y ~ x' --folds '{}'"),
    ("-m 'y ~ x' --group block", r"(--folds \w+|k=\d+)", "-m 'y ~ x' --group block {}"),
    ("-m 'y ~ x' --family 'poisson(2)'", r"Write just (\w+)", "-m 'y ~ x' --family {}"),
    ("-m 'y ~ x' --metric 'gini(2)'", r"Write just (\w+)", "-m 'y ~ x' --metric {}"),
    ("-m 'y ~ lag(y, 1)'", r"(--time)", "-m 'y ~ lag(y, 1)' --group unit {} period"),
]


@pytest.mark.parametrize(
    ("refused", "remedy", "mended"), REFUSALS, ids=[line for line, *_ in REFUSALS]
)
def test_a_remedy_ends_the_error_on_the_command_line(refused, remedy, mended, tmp_path, capsys):
    Case(response="poisson").data.write_csv(path := tmp_path / "d.csv")
    ran = outfold(f"compare {path} {refused}", capsys)
    assert ran.code == 2
    typed = re.search(remedy, ran.err)
    assert typed, ran.err
    again = outfold(f"compare {path} {mended.format(typed[1])}", capsys)
    assert again.code == 0, again.err
