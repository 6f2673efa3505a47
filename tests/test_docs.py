"""The manual's examples run, the output that it shows is true, and its links lead somewhere.

A page's blocks run in order, in one namespace: ``python`` blocks whole, the ``$ outfold`` lines of
``console`` blocks, and a ``toml`` block that opens with ``# NAME.toml`` is saved under that name.

A look-up page starts in a folder with a small simulated ``motor.csv``. The README and the
walk-throughs start in an empty one, as their readers do, and the ``outfold`` lines of their ``sh``
blocks run too. Every page must print what it shows: the lines after a ``$ outfold`` command,
or a ``text`` block after a ``python`` one. There, a line of ``...`` stands for any lines.
"""

import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from matplotlib import pyplot

from outfold.cli import main
from outfold.data.simulated import motor_portfolio

ROOT = Path(__file__).parent.parent
README, CONTRIBUTING, DOCS = ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
WALK_THROUGHS = [
    README,
    DOCS / "complexity.md",
    DOCS / "tutorial.md",
    DOCS / "clinical.md",
    DOCS / "survival.md",
]
LOOK_UP_PAGES = [page for page in PAGES if page not in WALK_THROUGHS]

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
COMMAND_AND_OUTPUT = re.compile(r"^\$ (outfold(?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
NUMBER = re.compile(r"((?<![\w.])[-+]?\d+(?:,\d{3})*(?:\.\d+)?)")
LEAK_FOUND = 3


@dataclass(frozen=True)
class Example:
    language: str
    code: str
    shown: str = ""


def examples(page) -> Iterator[Example]:
    text = page.read_text(encoding="utf-8")
    blocks = list(BLOCK.finditer(text))
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        language, body = block.groups()
        if language == "python":
            # Padding makes a traceback give the page's own line numbers.
            padding = "\n" * text.count("\n", 0, block.start(2))
            is_next = following and not text[block.end() : following.start()].strip()
            shown = following[2] if is_next and following[1] == "text" else ""
            yield Example("python", padding + body, shown)
        elif language == "console":
            for command, shown in COMMAND_AND_OUTPUT.findall(body):
                yield Example("command", command, shown)
        elif language == "sh" and page in WALK_THROUGHS:
            for command in re.findall("^outfold .*", body, re.MULTILINE):
                yield Example("command", command)
        elif language == "toml":
            yield Example("toml", body)


def run_command(line, monkeypatch):
    words = shlex.split(line.replace("\\\n", " "), comments=True)
    words = words[: next((at for at, word in enumerate(words) if word in ("|", ">")), None)]
    monkeypatch.setattr(sys, "argv", words)
    with pytest.raises(SystemExit) as stopped:
        main()
    assert stopped.value.code in ((0, LEAK_FOUND) if words[1] == "audit" else (0,)), line


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """Runs a page's examples in a new folder, and yields each with what it printed."""
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")

    def run(page):
        namespace = {"__name__": "__main__"}
        for example in examples(page):
            if example.language == "python":
                exec(compile(example.code, str(page), "exec"), namespace)
            elif example.language == "command":
                run_command(example.code, monkeypatch)
            elif named := re.match(r"# (\w+\.toml)\n", example.code):
                Path(named[1]).write_text(example.code, encoding="utf-8")
            yield example, "".join(capsys.readouterr())

    yield run
    pyplot.close("all")


def tokens(text):
    """Return the words and numbers of some output, without its spacing or its tables' rules."""
    words = [word for word in text.split() if word.strip("-")]
    return [part for word in words for part in NUMBER.split(word) if part]


def agrees(shown, printed):
    """Return whether two tokens match. Another machine may round a last decimal the other way."""
    if not (NUMBER.fullmatch(shown) and NUMBER.fullmatch(printed)):
        return shown == printed
    expected, found = (float(text.replace(",", "")) for text in (shown, printed))
    decimals = max(len(text.partition(".")[2]) for text in (shown, printed))
    is_a_count = decimals == 0 and abs(expected) < 100 and shown[0] not in "+-"
    return abs(found - expected) <= (0 if is_a_count else 1.5 * 10**-decimals)


def is_shown_truly(shown, printed):
    """Return whether the output is as shown, where a line of dots may skip any of it."""
    found, places = tokens(printed), {0}
    for number, passage in enumerate(re.split(r"^\.\.\.$", shown, flags=re.MULTILINE)):
        wanted = tokens(passage)
        starts = range(min(places), len(found) + 1) if number else places
        places = {
            start + len(wanted)
            for start in starts
            if start + len(wanted) <= len(found) and all(map(agrees, wanted, found[start:]))
        }
        if not places:
            return False
    return len(found) in places


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    return re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)", prose)


def anchors(page):
    headings = re.findall("^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", WALK_THROUGHS, ids=lambda page: page.name)
def test_a_walk_through_prints_and_draws_what_it_shows(page, follow):
    checked = [(example.shown, printed) for example, printed in follow(page) if example.shown]
    assert checked
    for shown, printed in checked:
        assert is_shown_truly(shown, printed), f"The page shows:\n{shown}\nIt printed:\n{printed}"
    pictures = {Path(target).name for target, _ in links(page) if target.endswith(".png")}
    assert pictures == {path.name for path in Path().glob("*.png")}


@pytest.mark.slow
@pytest.mark.parametrize("page", LOOK_UP_PAGES, ids=lambda page: page.name)
def test_a_look_up_page_s_examples_run(page, follow):
    motor_portfolio(3_000).write_csv("motor.csv")
    for example, printed in follow(page):
        assert not example.shown or is_shown_truly(example.shown, printed), printed


@pytest.mark.parametrize(
    ("shown", "is_true"),
    [
        ("tree[4] 4,027 +0.0044 worse\nUse it.", True),
        ("tree[4]   4,028  +0.0043  worse\n-------  -----\nUse it.", True),
        ("tree[4]\n...\nUse it.", True),
        ("...\nworse\n...", True),
        ("tree[3] 4,027 +0.0044 worse\nUse it.", False),
        ("tree[4] 4,027 +0.0046 worse\nUse it.", False),
        ("tree[4] 4,027 -0.0044 worse\nUse it.", False),
        ("tree[4] 4,027 +0.0044 better\nUse it.", False),
        ("tree[4] 4,027 +0.0044 worse", False),
        ("Use it.\n...\ntree[4]", False),
    ],
)
def test_shown_output_may_differ_only_in_spacing_and_rounding(shown, is_true):
    assert is_shown_truly(shown, "tree[4]  4,027  +0.0044  worse\n\nUse it.\n") is is_true


@pytest.mark.parametrize("page", [*PAGES, CONTRIBUTING], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in links(page):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    assert {ROOT / target for target, _ in links(README)} >= {*PAGES[1:]}
