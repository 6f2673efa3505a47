"""Choosing the model of a saved run whose rating table is wanted."""

import re
from typing import Any

from outfold.api.result import Result
from outfold.api.saved import SavedRun
from outfold.effects.additive import IS_GIVEN, NOT_LINEAR
from outfold.effects.rating import no_rating_table
from outfold.errors import ModelError, list_some
from outfold.report.exhibits.price_changes import (
    BY_CHANGE,
    NO_OLD_PRICE,
    PRICE_CHANGES,
    describe_total,
)
from outfold.report.reproduce import provenance
from outfold.study.final import FittedModel
from outfold.study.schema import ModelSummary

PRICES_MOVED = "Dislocation"
_OTHER_MODELS = re.compile(r"\b(tree|forest|knn|boost|lightgbm|Estimator|Function)\(")
_FIT_ONE = "Compare a GLM too: s(), band() and random() terms all have tables."


def model_to_tabulate(result: Result, name: str | None, data: Any) -> FittedModel:
    """Return the named model or else the best, refusing with no refit one that has no table."""
    run = result.backing
    assert isinstance(run, SavedRun)
    models = {model["name"]: model for model in result.summary["models"]}
    name = result.model_to_use(name)
    if (why := _obstacle(run, models[name])) is None:
        fitted = result.refit(name, data=data)
        if not isinstance(fitted.additive, str):
            return fitted
        why = fitted.additive
    others = [other for other in models if other != name and not _obstacle(run, models[other])]
    remedy = f"With --model, try {list_some(others)}." if others else _FIT_ONE
    raise ModelError(f"{no_rating_table(name, why)} {remedy}")


def _obstacle(run: SavedRun, model: ModelSummary) -> str | None:
    """Return why a model has no table, where its saved fit or its text shows that."""
    if run.holds(model["name"]):
        additive = run.refit(model["name"], None).additive
        return additive if isinstance(additive, str) else None
    if model["model"].startswith("given("):
        return IS_GIVEN
    is_linear = bool(model["coefficients"])
    return NOT_LINEAR if not is_linear and _OTHER_MODELS.search(model["model"]) else None


def facts_of(result: Result, model: FittedModel) -> dict[str, str]:
    """Return what a reviewer needs to know of where a rating table came from."""
    summary, roles = result.summary, result.summary["roles"]
    line = next(one for one in summary["models"] if one["name"] == model.name)
    weighted = " times ".join(roles[role] for role in ("exposure", "weight") if role in roles)
    facts = {
        "Model": model.text,
        "Predicts": roles["response"]
        if len(model.classes) != 2
        else f"the chance that {roles['response']} is {model.classes[1]}",
        "Weight": f"The total {weighted} of a line's training rows"
        if weighted
        else "A line's training rows",
        "Fitted to": f"{model.rows:,} rows",
    }
    if model.choices:
        facts["Chosen in fitting"] = ". ".join(model.choice_lines())
    if line["cv"] is not None:
        facts["Validated"] = (
            f"{summary['loss_title']}: {line['cv']:.6g}, by {summary['folds']['scheme']}"
        )
    if (changes := _price_changes(result, model.name)) is not None:
        facts[PRICES_MOVED] = changes
    if result.verdict:
        facts["The run's verdict"] = result.verdict
    return facts | provenance(result.record)


def _price_changes(result: Result, name: str) -> str | None:
    """Return how far the model would move the baseline's prices, if the run holds that."""
    if (table := result.backing.tables(result.summary).get(PRICE_CHANGES)) is None:
        return None
    if (bands := table.filter(model=name, by=BY_CHANGE)).is_empty():
        return None
    exposure = bands["exposure"].sum()
    shares = (
        f"{weight / exposure:.1%} "
        + ("had no old price" if segment == NO_OLD_PRICE else f"moves {segment}")
        for segment, weight in bands.select("segment", "exposure").iter_rows()
    )
    total = describe_total(bands, result.summary)
    return f"From {bands['baseline'][0]!r}. {total} Of the weight, {', '.join(shares)}."
