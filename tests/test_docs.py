"""The manual's examples run, and its links lead somewhere.

A page's blocks run in order, in one namespace, in a folder that holds a simulated ``motor.csv``:
``python`` blocks whole, the ``$ outfold`` lines of ``console`` blocks, and a ``toml`` block that
opens with ``# NAME.toml`` is saved under that name.
"""

import re
import shlex
import sys
from pathlib import Path

import pytest

from outfold.cli import main
from outfold.data.simulated import motor_portfolio

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ (outfold(?:.*\\\n)*.*)", re.MULTILINE)
LEAK_FOUND = 3


def run_command(line, monkeypatch):
    words = shlex.split(line.replace("\\\n", " "), comments=True)
    words = words[: next((at for at, word in enumerate(words) if word in ("|", ">")), None)]
    monkeypatch.setattr(sys, "argv", words)
    with pytest.raises(SystemExit) as stopped:
        main()
    assert stopped.value.code in ((0, LEAK_FOUND) if words[1] == "audit" else (0,)), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    motor_portfolio(3_000).write_csv("motor.csv")
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, body = block.groups()
        if language == "python":
            # Padding makes a traceback give the page's own line numbers.
            padding = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(padding + body, str(page), "exec"), namespace)
        elif language == "console":
            for line in COMMAND.findall(body):
                run_command(line, monkeypatch)
        elif language == "toml" and (named := re.match(r"# (\w+\.toml)\n", body)):
            Path(named[1]).write_text(body, encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
