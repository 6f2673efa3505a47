import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from command_line import outfold
from matplotlib.text import Text
from sklearn.model_selection import ShuffleSplit

import outfold as of

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

SCRIPT = "<script>document.title='ran'</script>"
IMAGE = "<img src=x.png onerror=\"document.title='ran'\">"
LEVELS = [SCRIPT, IMAGE, "=1+1", "{=1+1}", "$x$", r"$\nonsense$", "[bold]", "\x1b[31m", "東京"]


@pytest.fixture(scope="module")
def odd_names():
    rng = np.random.default_rng(0)
    data = pl.DataFrame(
        {
            "$y$ <b>": rng.normal(size=400),
            "</svg><i>": rng.choice(LEVELS, 400),
            "x": rng.random(400),
        }
    )
    models = {SCRIPT: "`$y$ <b>` ~ `</svg><i>`", "_$m$": "`$y$ <b>` ~ x", "=2+2": "`$y$ <b>` ~ 1"}
    return of.cross_validate(models, data, folds=3)


@pytest.fixture(scope="module")
def odd_page(odd_names, tmp_path_factory):
    odd_names.report(path := tmp_path_factory.mktemp("page") / "review.html")
    return path


@pytest.mark.slow
def test_the_verdict_comes_first_and_every_figure_is_explained(frequency):
    frequency.report("review.html")
    page = html.unescape(Path("review.html").read_text(encoding="utf-8"))
    assert page.index(frequency.verdict) < min(page.index("<table"), page.index("<svg"))
    shown = [own for own in frequency.exhibits.values() if own.name != "relativities"]
    sections = re.findall(r'<section id="(?!statistics)(\w+)"', page)
    assert sections == [*(own.name for own in shown), "notes", "reproduce"]
    assert all(own.caption in page for own in shown)
    assert len(shown) == 12


def test_what_decides_comes_before_the_checks_of_the_method(motor):
    rows = motor.head(300)
    tuned = of.cross_validate("ridge(power ~ age + bonus)", rows, folds=2, importance=True)
    names = list(tuned.exhibits)
    assert names[:5] == ["comparison", "importance", "effects", "relativities", "calibration"]
    assert names[-4:] == ["complexity", "choices", "fold_loss", "folds"]
    swept = of.cross_validate("power ~ poly(age, {1..2})", rows, folds=2)
    assert list(swept.exhibits)[:2] == ["comparison", "complexity"]


def test_a_leak_is_shown_beside_the_verdict(motor):
    of.cross_validate("power ~ age + bonus", pl.concat([motor.head(300)] * 2), report="r.html")
    header = Path("r.html").read_text(encoding="utf-8").partition("</header>")[0]
    assert "Possible leak" in header


@pytest.mark.parametrize(
    "options",
    [
        {"folds": "holdout(0.3)"},
        {"folds": ShuffleSplit(2, test_size=0.3, random_state=0)},
        {"time": "year", "folds": "rolling(min_train=2, horizon=2, step=1)"},
    ],
    ids=["holdout", "repeated", "overlapping"],
)
def test_rows_that_were_only_trained_on_are_not_counted_as_scored(motor, options):
    result = of.cross_validate("power ~ age", motor, **options)
    scored = result.predictions["row"].n_unique()
    assert result.to_dict()["rows_scored"] == scored < motor.height
    assert f"{motor.height:,} rows ({scored:,} scored)" in repr(result)


def test_a_holdout_s_page_leads_with_the_rows_scored(motor):
    of.cross_validate("power ~ 1", motor.head(200), folds="holdout(0.3)", report="r.html")
    assert "<dt>Rows scored</dt><dd>60<small>of 200" in Path("r.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_page_s_command_repeats_the_study(motor, capsys):
    motor.write_csv("my policies.csv", separator=";")
    models = [
        "base: power ~ area + age",
        "lasso(base, penalty={0.1, 1})",
        "it's: base + ns(age, {2..5})",
    ]
    options = {"where": "fuel == 'diesel'", "folds": of.KFold(3), "seed": 7, "text": ["policy"]}
    result = of.cross_validate(models, "my policies.csv", report="r.html", **options)
    command = re.search("<pre>outfold (.*?)</pre>", Path("r.html").read_text("utf-8"), re.DOTALL)
    line = html.unescape(command[1]).replace("\\\n", "")
    assert "base + ns(age, {2..5})" in line
    assert json.loads(outfold(f"{line} --json", capsys).out) == result.to_dict()


def test_names_stay_text_in_the_page_and_the_notebook(odd_names, odd_page):
    for page in (odd_page.read_text(encoding="utf-8"), odd_names._repr_html_()):
        assert "&lt;script&gt;" in page
        assert not re.search("<script|<img|<i>|\x1b", page)
    assert ">$x$</text>" in odd_page.read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("chromium") is None, reason="Chromium is not installed.")
def test_a_browser_makes_no_request_and_runs_no_script(odd_page, tmp_path):
    def opened(content):
        (page := tmp_path / "page.html").write_text(content, encoding="utf-8")
        flags = (
            "--headless --no-sandbox --disable-gpu --disable-background-networking "
            "--disable-component-update --no-first-run --dump-dom --enable-logging=stderr"
        )
        # No name resolves, so neither the page nor the browser itself can reach anything.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND"
        profile = f"--user-data-dir={tmp_path / 'profile'}"
        command = ["chromium", *flags.split(), offline, profile, page.as_uri()]
        ran = subprocess.run(
            command, capture_output=True, encoding="utf-8", timeout=120, check=True
        )
        return ran.stdout, ran.stderr.count("Content Security Policy")

    # The page's policy forbids every request and script, and the browser logs each one it refuses.
    page = odd_page.read_text(encoding="utf-8")
    assert "default-src 'none'" in page
    dom, refused = opened(page)
    assert "<title>Model comparison" in dom
    assert not re.search("<script|<img|<iframe|<object", dom)
    assert re.findall(r'(?:href|src)="(?!#|data:)|url\((?!#)', page) == []
    assert refused == 0
    # The control: had a name not been escaped, the browser would have had something to refuse.
    dom, refused = opened(page.replace("</header>", f"{SCRIPT}{IMAGE}</header>"))
    assert "<title>Model comparison" in dom
    assert refused >= 2


@pytest.mark.filterwarnings("ignore:Glyph")
def test_dollar_signs_are_not_read_as_mathematics_in_plots(odd_names):
    shown = []
    for name in ("comparison", "fold_loss", "by_predictor", "relativities"):
        figure = odd_names.plot(name)
        figure.canvas.draw()
        shown += [text for text in figure.findobj(Text) if "$" in text.get_text()]
    assert {"$x$", r"$\nonsense$", "_$m$", "$y$ <b>"} <= {text.get_text() for text in shown}
    assert not any(text.get_parse_math() for text in shown)


def test_the_workbook_has_every_table_and_no_formula(odd_names):
    odd_names.report("tables.xlsx")
    workbook = openpyxl.load_workbook("tables.xlsx")
    cells = [cell for sheet in workbook for row in sheet.iter_rows() for cell in row]
    assert not [cell.value for cell in cells if cell.data_type == "f" or cell.hyperlink]
    assert {"=1+1", "{=1+1}", "=2+2", SCRIPT, odd_names.verdict} <= {cell.value for cell in cells}
    for name, exhibit in odd_names.exhibits.items():
        header, *rows = workbook[name].values
        assert (list(header), len(rows)) == (exhibit.table.columns, exhibit.table.height)
    assert next(workbook["lift"].iter_rows(2, values_only=True)) == pytest.approx(
        odd_names.exhibits["lift"].table.row(0)
    )


def test_the_workbook_rounds_what_it_shows_but_never_to_zero(frequency):
    frequency.report("tables.xlsx")
    workbook = openpyxl.load_workbook("tables.xlsx")
    cells = [cell for sheet in workbook for row in sheet.iter_rows() for cell in row]
    rounded = [cell for cell in cells if cell.value and cell.number_format.startswith("#,##0")]
    assert workbook["comparison"]["F2"] in rounded
    for cell in rounded:
        assert round(cell.value, len(cell.number_format.partition(".")[2])) != 0


def test_a_csv_holds_nothing_that_a_spreadsheet_would_run():
    labels = ["=1+1", "@SUM(A1)", "-2+3", "-1", "plain"]
    data = pl.DataFrame({"y": labels * 20, "x": np.arange(100) % 7, "fold": ["+a", "b"] * 50})
    of.cross_validate({"=m": "tree(y ~ x)"}, data, folds="column(fold)", predictions="p.csv")
    written = pl.read_csv("p.csv", infer_schema=False)
    assert set(written["observed"]) == {"'=1+1", "'@SUM(A1)", "'-2+3", "-1", "plain"}
    assert set(written["fold"]) == {"'+a", "b"}
    assert all(name.startswith("'=m:") for name in written.columns[4:])


def test_markup_stays_text_in_the_terminal(motor, capsys):
    motor.write_csv("motor.csv")
    assert "[bold]" in outfold("compare motor.csv -m '[bold]: power ~ age'", capsys).out


def test_a_notebook_shows_the_result_without_matplotlib():
    code = (
        "import sys, outfold; data = {'x': list(range(30)), 'y': [n % 7 for n in range(30)]};"
        "print(outfold.cross_validate('y ~ x', data)._repr_html_(), 'matplotlib' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "<table" in printed
    assert printed.endswith("False\n")


@pytest.mark.slow
def test_the_page_for_the_french_portfolio_is_under_3_mb(public_data):
    formula = "ClaimNb ~ Area + VehPower + VehAge + DrivAge + BonusMalus + VehBrand + Region"
    models = [f"base: {formula}", "more: base + VehGas + log(Density)"]
    data = public_data / "fremtpl2.parquet"
    result = of.cross_validate(models, data, family="poisson", exposure="Exposure", report="r.html")
    assert result.summary["rows"] == 678_013
    assert Path("r.html").stat().st_size < 3_000_000
