"""Pins of what outfold answers, to show that a change to the code changes no result.

    python tests/pins.py record before.json     # On the commit to compare with.
    python tests/pins.py check before.json      # After each step. It lists what differs.

A pin holds a study's JSON, printed text, predictions, exhibits and rating table. Add words to the
command to run only the pins whose names hold one of them.
"""

import json
import math
import re
import sys
import tempfile
import warnings
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from laws.studies import ALL_FEATURES, Case, covering

import outfold as of

PAIRED_CASES = 90
TOLERANCE = 1e-9
_TIME_OF_RUN = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|outfold-sha256-\w+")
RIVALS = {"simple": "y ~ z", "wide": "y ~ x + z + kind"}


def or_refusal(answer):
    try:
        return answer()
    except of.OutfoldError as error:
        return f"Refused: {error}"


def pin_of_model(model, new_rows):
    return {
        "printed": str(model),
        "predictions": model.predict(new_rows).tolist(),
        "coefficients": or_refusal(
            lambda: None if model.coefficients is None else model.coefficients.rows()
        ),
        "rating_table": or_refusal(lambda: str(model.rating_table())),
    }


def pin_of_study(case, *, with_page=False, **options):
    result = case.run(**{"rivals": {"simple": "y ~ z"}, **options})
    pin = {
        "json": result.to_dict(),
        "printed": str(result),
        "predictions": result.predictions.rows(),
        "exhibits": {name: exhibit.table.rows() for name, exhibit in result.exhibits.items()},
        "final": pin_of_model(result.refit("m"), case.new_rows),
    }
    with tempfile.TemporaryDirectory() as folder:
        result.save(run := Path(folder, "run"))
        saved = partial(of.load(run).refit, "m", data=case.data)
        pin["saved"] = or_refusal(lambda: pin_of_model(saved(), case.new_rows))
        if with_page:
            result.report(page := Path(folder, "page.html"))
            words = re.sub(r"<svg.*?</svg>", "", page.read_text(), flags=re.DOTALL)
            pin["page"] = _TIME_OF_RUN.sub("", words).splitlines()
    return pin


def pin_of_audit(case, data):
    audit = of.audit({"m": case.model_for(data)}, data, "y", **case.options)
    return {"json": audit.to_dict(), "printed": str(audit)}


def studies(cases):
    """Yield each pin's name, and the function that makes it."""
    for case in cases:
        yield f"pair {case}", partial(pin_of_study, case)
    counts, classes = Case(response="poisson", term="s"), Case(response="two_classes")
    sweep = {"degree": "y ~ poly(x, {1..4})", "lasso": "lasso(y ~ x + site, penalty={0.01, 0.1})"}
    priced = {"rivals": {"now": "given(quote)"}, "baseline": "now", "by": "kind"}
    yield "page of prices", partial(pin_of_study, counts, with_page=True, **priced)
    yield "page of classes", partial(pin_of_study, classes, with_page=True, rivals=RIVALS)
    yield "page of sweeps", partial(pin_of_study, Case(), with_page=True, rivals=sweep)
    yield "each row left out", partial(pin_of_study, Case(), rivals=sweep, folds="loo")
    for method in ("nested", "wald", "none"):
        yield f"interval {method}", partial(pin_of_study, Case(scheme="kfold"), interval=method)
    data = counts.data
    yield "audit of honest rows", partial(pin_of_audit, counts, data)
    yield "audit of a copy", partial(pin_of_audit, Case(), Case().data.with_columns(x="y"))
    yield (
        "audit of duplicates",
        partial(pin_of_audit, Case(model="knn"), Case().data[[*range(200)] * 2]),
    )
    yield "learning curve", lambda: str(of.learning_curve("y ~ x + z", data, family="poisson"))
    yield "jackknife", lambda: str(of.jackknife(lambda rows: rows["x"].mean(), data))


def make_pins(cases, words):
    warnings.simplefilter("ignore")
    pins = {
        name: or_refusal(make)
        for name, make in studies(cases)
        if not words or any(word in name for word in words)
    }
    return json.loads(json.dumps(pins, default=str))


def differences(old, new, path=""):
    """Yield where two pins differ, with both values."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:  # A new key changes no result.
            yield from differences(old[key], new.get(key, "absent"), f"{path}/{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}/{position}")
    elif isinstance(old, float) and isinstance(new, float):
        if not (np.isclose(old, new, TOLERANCE, 1e-12) or (math.isnan(old) and math.isnan(new))):
            yield f"{path}: {old} became {new}"
    elif old != new:
        yield f"{path}: {str(old)[:300]!r} became {str(new)[:300]!r}"


def main(action, file, *words):
    if action == "record":
        cases = list(islice(covering(ALL_FEATURES, 2, seed=1), PAIRED_CASES))
        pins = make_pins(cases, words)
        Path(file).write_text(json.dumps([[*map(asdict, cases)], pins]))
        print(f"{len(pins)} pins recorded.")
        return 0
    # The cases are kept, since another version may accept, and so draw, others.
    cases, recorded = json.loads(Path(file).read_text())
    pins, changed = make_pins([Case(**case) for case in cases], words), 0
    for name, pin in pins.items():
        if lines := list(islice(differences(recorded.get(name), pin, name), 3)):
            changed += 1
            print(*lines, sep="\n")
    print(f"{len(pins) - changed} of {len(pins)} pins hold.")
    return int(changed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
