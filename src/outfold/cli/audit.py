"""``outfold audit``."""

import json
import sys
from typing import Any

import typer

from outfold.cli.study_options import AsJson, Data, Models, study_arguments, takes_study_options

DEFINITE_LEAK = 3

AUDIT_EXAMPLES = """\b
Examples:
  outfold audit policies.csv --family poisson --exposure years -m 'boost(claims ~ age + area)'
  outfold audit genes.csv -m 'screen(y ~ ., keep=10)' --json

It takes the arguments of compare, and writes no files. It exits with 3 for a definite leak: one
that is wrong whatever the model is for. Repeated groups and time order never are.
"""


@takes_study_options
def audit(data: Data, models: Models = None, as_json: AsJson = False, **options: Any) -> None:
    """Find leaks in a study, and measure what each one costs."""
    from outfold.api.audit import audit as audit_study
    from outfold.report.audit_text import render_audit, render_audit_notes

    specs, source, keywords = study_arguments(data, models, options)
    summary = audit_study(specs, source, **keywords).summary
    text = json.dumps(summary, indent=1, allow_nan=False) if as_json else render_audit(summary)
    print(text, flush=True)
    if notes := render_audit_notes(summary):
        print(f"\n{notes}", file=sys.stderr)
    if summary["definite"]:
        raise typer.Exit(DEFINITE_LEAK)
