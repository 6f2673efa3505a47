"""``outfold compare``."""

import json
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from outfold.cli.study_options import (
    AsJson,
    Data,
    Detail,
    Models,
    study_arguments,
    takes_study_options,
)

if TYPE_CHECKING:
    from outfold.api.result import Result

COMPARE_EXAMPLES = """\b
Examples:
  outfold compare cars.csv -m 'line: mpg ~ hp' -m 'curve: mpg ~ poly(hp, {2..6})'
  outfold compare cars.csv -m 'mpg ~ . - name' -m 'lasso(mpg ~ . - name)' --folds loo
  outfold compare policies.csv --family poisson --exposure years --group policy \\
      -m 'base: claims ~ area + factor(power) + age' \\
      -m 'banded: base - age + band(age)' -m 'boost: boost(base)' --report review.html
  outfold compare patients.csv -m 'died ~ s(age) + sex' --loss auc --metric brier --by site
  outfold compare study.toml --out run

\b
Models:
  y ~ terms, glm(F, family=, link=), lasso(F), ridge(F), elastic_net(F, l1_ratio=),
  tree(F), forest(F), boost(F), lightgbm(F, start=M), knn(F), screen(M, keep=),
  stepwise(M, by=), best_subset(M, size=), tune(M), choose(M1, M2),
  given(COLUMN, rate=, rebase=), product(COUNT, SIZE), cap(M, at=, per=)
"""


@takes_study_options
def compare(
    data: Data,
    models: Models = None,
    as_json: AsJson = False,
    detail: Detail = False,
    **options: Any,
) -> None:
    """Rank models by their error on held-out rows."""
    from outfold.api.outputs import OutputError
    from outfold.api.validate import cross_validate

    specs, source, keywords = study_arguments(data, models, options)
    try:
        result = cross_validate(specs, source, **keywords)
    except OutputError as error:
        if error.result is not None:
            with suppress(BrokenPipeError):  # The failure must still be told.
                show(error.result, as_json=as_json, detail=detail)
        raise
    show(result, as_json=as_json, detail=detail)


def show(result: "Result", *, as_json: bool = False, detail: bool = False) -> None:
    """Print the result to standard output, and its notes to standard error."""
    from outfold.report.reproduce import settling_command
    from outfold.report.terminal import render, render_notes

    summary = result.summary if as_json or detail else result.brief
    if as_json:
        print(json.dumps(summary, indent=1, allow_nan=False), flush=True)
    else:
        text = render(summary, detail=detail)
        # Checked first, since making the record hashes the data.
        if "suspected_leak" in summary and (
            command := settling_command(summary, result.record, "  ")
        ):
            text += f"\n\n{command}"
        print(text, flush=True)
    if notes := render_notes(summary, detail=detail):
        print(f"\n{notes}", file=sys.stderr)
