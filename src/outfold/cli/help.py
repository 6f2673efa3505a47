"""The layout of each command's help, and its examples. Every line fits 80 columns."""

import textwrap
from collections import defaultdict
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperOption

from outfold.options.declaration import Section

_EXAMPLES = {
    "demo": """\
outfold demo
outfold demo --save motor.csv --report review.html""",
    "compare": """\
outfold compare cars.csv --response mpg
outfold compare cars.csv -m 'line: mpg ~ hp' -m 'curve: mpg ~ s(hp)'
outfold compare policies.csv --family poisson --exposure years \\
    -m 'base: claims ~ area + age' -m 'boost(base)' --report review.html
outfold compare patients.csv -m 'died ~ s(age) + sex' --loss auc --by site
outfold compare study.toml --out run""",
    "audit": """\
outfold audit genes.csv -m 'screen(y ~ ., keep=10)'
outfold audit policies.csv --family poisson --exposure years \\
    -m 'boost(claims ~ age + area)' --json

It takes the same models as compare, and writes no files. It exits with 3 if
it finds a definite leak: one that is wrong whatever the model is used for.
Repeated groups and time order are reported, but are not counted as definite.""",
    "report": """\
outfold report run
outfold report run --report review.html
outfold report run --report tables.xlsx --predictions held_out.csv""",
    "predict": """\
outfold predict run renewals.csv > scored.csv
outfold predict run quotes.xlsx --exposure 1 --predictions rates.parquet
outfold predict rates.xlsx renewals.csv > priced.csv

The output has a row number, every column of NEW, and the prediction. Numbers
and dates are read as they were in training, unless an option says otherwise.""",
    "validate": """\
outfold validate run next_year.csv
outfold validate run other_hospital.csv --model smooth --report check.html

The run's roles, family and loss apply, unless an option replaces them.""",
    "tariff": """\
outfold tariff run
outfold tariff run --model gam --base age=40 --out rates.xlsx
outfold tariff run --bands age=8 --round 0.01 --out rates.csv

Under a log link, a risk's rate is the base rate times its line in each
table. The workbook has a sheet that prices one risk with live formulas.
You may edit the file. 'outfold predict FILE NEW' then prices from it, and
'outfold compare' scores it as the model tariff('FILE').""",
}

_KINDS_OF_MODEL = {
    "Formulas": "y ~ x + s(age) + random(area), or surv(time, event) ~ x",
    "Linear": "glm(F, family=, link=)",
    "Penalised": "lasso(F), ridge(F), elastic_net(F, l1_ratio=)",
    "Flexible": "gam(F), tree(F), forest(F), boost(F), lightgbm(F), knn(F)",
    "Selecting": "screen(M, keep=), stepwise(M, by=), best_subset(M, size=), tune(M), "
    "choose(M1, M2)",
    "Combining": "stack(M1, M2), product(COUNT, SIZE)",
    "Adjusting": "calibrate(M), threshold(M), cap(M, at=, per=)",
    "Already fitted": "saved('DIR', model=), tariff('FILE'), given(COLUMN)",
    "Sweeps": "y ~ poly(x, {2..6}) makes a model for each value",
}

_FLAG_WIDTH = 26  # The longest flag with its placeholder, so that all sections line up.


class SectionedHelp(TyperCommand):
    """A command whose help has its examples first, and then its options under headings."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write all that follows the command's summary."""
        with formatter.section("Examples"):
            formatter.write(textwrap.indent(_EXAMPLES[str(self.name)], "  ") + "\n")
        sections = defaultdict[str | None, list[tuple[str, str]]](list)
        for parameter in self.params:
            if isinstance(parameter, TyperArgument):
                sections["Arguments"].append((str(parameter.metavar), str(parameter.help)))
            elif isinstance(parameter, TyperOption):
                sections[parameter.rich_help_panel].append((_flags(parameter), str(parameter.help)))
        for heading in ("Arguments", *Section):
            if rows := sections[heading]:
                with formatter.section(heading):
                    formatter.write_dl([(flags.ljust(_FLAG_WIDTH), text) for flags, text in rows])
        if any(parameter.name == "models" for parameter in self.params):
            with formatter.section("Kinds of model (F is a formula, and M is any model)"):
                formatter.write_dl(list(_KINDS_OF_MODEL.items()))


def _flags(option: TyperOption) -> str:
    """Return an option as it is typed, such as ``--seed N`` or ``--[no-]ordered``."""
    flags = ", ".join(sorted(option.opts, key=len))
    if option.secondary_opts:
        return flags.replace("--", "--[no-]")
    return flags if option.is_flag else f"{flags} {option.metavar}"
