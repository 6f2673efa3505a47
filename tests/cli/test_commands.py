import errno
import json
import os
import re
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from command_line import outfold

import outfold as of
from outfold.data import simulated
from outfold.models.reading import _BY_WORD
from outfold.options.declaration import Section
from outfold.options.study import DECLARED

COMMANDS = ("demo", "compare", "audit", "report", "predict")
OUTFOLD = [sys.executable, "-m", "outfold"]


@pytest.fixture(autouse=True)
def _with_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulated.motor_portfolio(200).write_csv("motor.csv")


def test_help_lists_every_command_and_option(capsys):
    assert set(COMMANDS) <= set(outfold("--help", capsys).out.split())
    assert all(outfold(f"{command} -h", capsys).code == 0 for command in COMMANDS)
    flags = set(re.findall(r"--(?:\[no-\])?([\w-]+)", outfold("compare --help", capsys).out))
    assert {name.replace("_", "-") for name in DECLARED} - flags == {"metrics", "progress"}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_80_columns_and_starts_with_examples(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = outfold(f"{command} --help", capsys).out
    assert max(map(len, text.splitlines())) <= 80
    assert re.search(r"^(\w+):$", text, re.MULTILINE)[1] == "Examples"


def test_help_lists_each_option_under_its_heading(capsys):
    parts = outfold("compare --help", capsys).out.split("\n\n")
    sections = {part.partition(":\n")[0]: part for part in parts}
    assert [heading for heading in sections if heading in list(Section)] == list(Section)
    assert "--exposure" in sections[Section.ROLES]
    assert re.findall(r"--\w+", sections[Section.OUTPUT])[:2] == ["--report", "--out"]


def test_help_names_every_kind_of_model(capsys):
    words = set(re.findall(r"(\w+)\(", outfold("compare --help", capsys).out))
    assert {*_BY_WORD, "surv"} <= words


def test_the_version_is_the_package_s(capsys):
    assert outfold("--version", capsys)[:2] == (0, f"outfold {of.__version__}\n")


@pytest.mark.parametrize("line", ["--help", "compare --help"])
def test_help_imports_no_numerical_library(line):
    command = [sys.executable, "-X", "importtime", "-m", "outfold", *line.split()]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)", ran.stderr))
    assert "typer" in imported
    assert imported.isdisjoint(("numpy", "scipy", "polars", "numba", "sklearn", "matplotlib"))


def test_results_go_to_standard_output_and_notes_to_standard_error(capsys):
    ran = outfold("compare motor.csv -m 'power ~ age' --where 'age > 30' --json", capsys)
    expected = of.cross_validate("power ~ age", "motor.csv", where="age > 30").to_dict()
    assert (ran.code, json.loads(ran.out)) == (0, expected)
    assert "meet age > 30" in ran.err


def test_the_default_output_computes_no_coefficient(capsys, monkeypatch):
    def refuse(*arguments):
        raise AssertionError("Coefficients were computed.")

    line = "compare motor.csv -m 'power ~ age'"
    monkeypatch.setattr("outfold.summary.summarise.coefficient_listings", refuse)
    assert outfold(line, capsys).code == 0
    with pytest.raises(AssertionError, match="were computed"):
        outfold(f"{line} --detail", capsys)


def test_detail_adds_the_coefficients(capsys):
    assert "Coefficients" not in outfold("compare motor.csv -m 'power ~ age'", capsys).out
    assert "Coefficients" in outfold("compare motor.csv -m 'power ~ age' --detail", capsys).out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compare motor.cvs -m 'power ~ age'", "Did you mean 'motor.csv'?"),
        ("compare motor.csv -m 'power ~ agee'", "Did you mean 'age'?"),
        ("compare motor.csv", "no model"),
        ("compare motor.csv -m 'power ~ age' --seed many", "--seed"),
        ("compare motor.csv -m 'power ~ age' --famly poisson", "--family"),
        ("compare study.toml", "Cannot read the study"),
        ("report motor.csv", "no saved run"),
        ("predict run motor.csv", "no saved run"),
        ("demo --save motor.csv", "did not write"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(capsys, line, message):
    ran = outfold(line, capsys)
    assert (ran.code, ran.out, ran.err.count("Error:")) == (2, "", 1)
    assert message in ran.err


@pytest.mark.slow
def test_the_demo_prints_a_command_that_repeats_it(capsys, monkeypatch):
    monkeypatch.setattr(simulated, "motor_portfolio", partial(simulated.motor_portfolio, 1_000))
    Path("motor.csv").unlink()
    demo = outfold("demo", capsys)
    assert (demo.code, os.listdir()) == (0, [])  # noqa: PTH208
    assert "Simulated" in demo.err
    assert "outfold demo --report review.html" in demo.out
    save, compare = re.findall(r"^  outfold (.*)", demo.out.replace("\\\n", ""), re.MULTILINE)
    assert outfold(save, capsys).code == 0
    assert demo.out.startswith(outfold(compare, capsys).out)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Needs POSIX signals.")
def test_ctrl_c_stops_the_command_without_a_traceback():
    line = ["compare", "motor.csv", "-m", "forest(power ~ age)", "--folds", "loo", "--out", "run"]
    # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*OUTFOLD, *line], stderr=subprocess.PIPE, preexec_fn=heed) as process:
        try:
            while process.poll() is None and not Path("run/lock").exists():
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert b"Traceback" not in errors


def run_with_a_broken_stream(line, stream, fault):
    """Run the command with one stream closed, or leading to a pipe that nobody reads."""
    reading, writing = os.pipe()
    os.close(reading)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: writing}
    close = partial(os.close, 1 if stream == "stdout" else 2) if fault == "closed" else None
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with os.fdopen(writing):
        command = [*OUTFOLD, *line.split()]
        return subprocess.run(command, preexec_fn=close, env=buffered, text=True, **streams)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Needs POSIX pipes.")
@pytest.mark.parametrize("fault", ["closed", "unread"])
@pytest.mark.parametrize(
    "line",
    [
        "--version",
        "--help",
        "compare motor.csv -m power~age",
        "audit motor.csv -m power~age",
        "report run",
        "predict run motor.csv",
    ],
)
def test_output_that_nobody_reads_causes_no_traceback(line, fault):
    of.cross_validate("power ~ age", "motor.csv", out="run")
    ran = run_with_a_broken_stream(line, "stdout", fault)
    assert ran.returncode == (0 if fault == "closed" else 1)
    assert not re.search("Traceback|Exception|Error", ran.stderr)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Needs POSIX pipes.")
def test_without_standard_error_the_output_and_the_exit_code_are_unchanged():
    line = "compare motor.csv -m power~age --where age>30 --json"
    ran = run_with_a_broken_stream(line, "stderr", "closed")
    assert (ran.returncode, json.loads(ran.stdout)["best"]) == (0, "power~age")
    assert run_with_a_broken_stream("compare none.toml", "stderr", "unread").returncode == 2


@pytest.mark.slow
def test_a_name_that_the_terminal_cannot_show_is_spelt_out():
    line = ["compare", "motor.csv", "-m", "größe: power ~ age"]
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    ran = subprocess.run([*OUTFOLD, *line], capture_output=True, env=environment, check=True)
    assert rb"gr\xf6\xdfe" in ran.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="Needs file names that are not text.")
def test_bytes_that_are_not_text_are_taken_in_a_path_and_refused_in_a_model(capsys):
    Path("motor.csv").rename("m\udcf6tor.csv")
    line = "compare m\udcf6tor.csv --report r.xlsx -m"
    assert outfold(f"{line} 'power ~ age'", capsys).code == 0
    assert "terminal's encoding" in outfold(f"{line} '\udcf6: power ~ age'", capsys).err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Needs /dev/full.")
def test_a_full_disk_behind_standard_output_gets_one_message():
    line = [*OUTFOLD, "compare", "motor.csv", "-m", "power ~ age"]
    with Path("/dev/full").open("wb") as full:
        ran = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, check=False)
    assert (ran.returncode, ran.stderr.count(b"\n")) == (2, 1)
    assert b"No space left" in ran.stderr


def test_a_failed_write_loses_neither_the_table_nor_the_other_files(capsys, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr("polars.DataFrame.write_parquet", fail)
    files = "--predictions p.parquet --report r.xlsx"
    ran = outfold(f"compare motor.csv -m 'power ~ age' {files}", capsys)
    assert (ran.code, Path("r.xlsx").exists(), Path("p.parquet").exists()) == (2, True, False)
    assert "CV error" in ran.out
    with pytest.raises(of.OutfoldError, match="No space left") as raised:
        of.cross_validate("power ~ age", "motor.csv", predictions="p.parquet")
    assert raised.value.result.best == "power ~ age"


def test_a_tilde_is_the_home_folder_or_else_part_of_a_name(capsys, monkeypatch, tmp_path):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    line = "compare ~/motor.csv -m 'power ~ age'"
    assert outfold(f"{line} --out ~/run", capsys).code == 0
    assert outfold("predict ~/run ~/motor.csv", capsys).code == 0
    assert "is the input data" in outfold(f"{line} --predictions motor.csv", capsys).err
    if sys.platform != "win32":
        assert outfold(f"{line} --predictions ~old.csv", capsys).code == 0
        assert Path("~old.csv").exists()
