"""Format 2's models in today's schema.

Format 2 stored objects by the names that their classes and fields had in release 0.2. Those names
are written here and nowhere else, and have nothing to do with today's classes: never rename them.
Format 1 stored no models.
"""

from typing import Any

_TAGS = {
    "FittedModel": "model",
    "TrainingColumn": "input",
    "Convention": "notation",
    "Timeline": "timeline",
    "Lag": "lag",
    "LinearFit": "glm",
    "MultinomialFit": "multinomial",
    "ProductFit": "product",
    "GivenFit": "given",
    "Scaled": "scaled",
    "CappedFit": "capped",
    "Chosen": "tuned",
    "LearnedFit": "learned",
    "Smearing": "smearing",
    "Scale": "transform",
    "Encoder": "design",
    "Formula": "formula",
    "Term": "term",
    "Levels": "levels",
    "Polynomial": "polynomial",
    "Powers": "powers",
    "Spline": "b_spline",
    "NaturalSpline": "natural_spline",
    "Standardiser": "standardised",
    "Smooth": "smooth",
    "Surface": "surface",
    "RandomEffect": "random",
    "Bands": "bands",
    "Credibility": "credibility",
    "Evidence": "experience",
    "Cells": "cells",
    "Axis": "axis",
    "Factor": "factor",
    "Uncertainty": "covariance",
}
# These are no longer parts of their own: their keys belong to the part that held them.
_MERGED = {"Roles", "Solution", "Objective", "Family", "Link", "LearnedColumns", "KeyType"}
# A field that is not here has a key of its own name.
_KEYS = {
    "FittedModel": {"fitted": "fit", "exposure_column": "exposure_input", "evidence": "experience"},
    "TrainingColumn": {"convention": "notation"},
    "LinearFit": {"encoder": "design"},
    "Solution": {"unknown": "undetermined", "limits": "separation"},
    "Family": {"name": "family", "parameter": "family_parameter"},
    "Link": {"name": "link"},
    "MultinomialFit": {"by_class": "fits"},
    "Scaled": {"fitted": "fit"},
    "CappedFit": {"fitted": "fit", "at": "cap"},
    "Chosen": {"fitted": "fit", "chosen": "choices"},
    "LearnedFit": {"fitted": "fit"},
    "LearnedColumns": {"learned": "bases"},
    "Smearing": {"scale": "transform"},
    "Encoder": {"for_offsets": "offset_bases"},
    "Formula": {"scale": "transform"},
    "Term": {"learned": "bases"},
    "Levels": {"levels": "labels", "slot_of": "slots"},
    "Evidence": {"uncertainties": "covariances", "folds": "fold_fits"},
    "KeyType": {"name": "type", "unit": "time_unit", "zone": "time_zone"},
}
# The keys that format 2 lacked, with the values that give its behaviour.
_ADDED: dict[str, dict[str, Any]] = {
    "model": {"exposure_median": None, "horizon": None, "response": None, "row_sketch": None},
    "input": {"distribution": None},
    "glm": {"dispersion": None},
    "notation": {"zone": None, "labels": []},
    "timeline": {
        "calendar": None,
        "time_input": None,
        "counts_blank_times": True,
        "inputs": None,
        "forgotten": None,
    },
    "capped": {"claims": None},
    "experience": {"balance": None},
}
# Each expression's head, and the fields that come between it and the parts.
_EXPRESSIONS = {
    "Name": ("column", "name"),
    "Number": ("number", "value", "text"),
    "Text": ("text", "value"),
    "Word": ("word", "value"),
    "Call": ("call", "function", "keywords"),
    "Chain": ("infix", "operators"),
    "Prefix": ("prefix", "operator"),
    "Brackets": ("brackets",),
    "Listing": ("values",),
}


def upgrade_format_2(document: Any) -> list[dict[str, Any]]:
    """Return the JSON of format 2's models as format 3 holds it. The arrays need no change."""
    upgrade = _Upgrade()
    return [
        {"model": upgrade.value(model), "specimen_prices": upgrade.value(prices)}
        for model, prices in document
    ]


class _Upgrade:
    """One pass over a document, whose ``same`` counts objects in the order in which they end."""

    def __init__(self) -> None:
        self._records: list[dict[str, Any]] = []

    def value(self, data: Any) -> Any:
        if isinstance(data, list):
            return {"tag": "list", "items": [self.value(item) for item in data]}
        if not isinstance(data, dict):
            return data
        ((kind, content),) = data.items()
        match kind:
            case "same":
                return self._records[content]  # It has an id, so it is still read only once.
            case "float":
                return {"tag": "float", "text": content}
            case "tuple":
                return [self.value(item) for item in content]
            case "numbers":
                keys, values = map(self.value, content)
                return {"tag": "map", "keys": keys, "values": values}
            case "pairs":
                pairs = [(self.value(key), self.value(item)) for key, item in content]
                keys, values = [key for key, _ in pairs], [item for _, item in pairs]
                return {"tag": "map", "keys": keys, "values": values}
        record = self._record(kind, content)
        if kind not in _MERGED:
            record["id"] = len(self._records)
        self._records.append(record)
        return record

    def _record(self, kind: str, content: Any) -> dict[str, Any]:
        if kind == "array":
            return {"tag": "array", "name": content}
        if kind == "texts":
            return {"tag": "texts", "items": content}
        fields = {name: self.value(field) for name, field in content.items()}
        if kind in _EXPRESSIONS:
            head, *details = _EXPRESSIONS[kind]
            parts = [part["tree"] for part in fields.get("parts", ())]
            return {
                "tag": "expression",
                "tree": [head, *(fields[name] for name in details), *parts],
            }
        keys: dict[str, Any] = {}
        for name, field in fields.items():
            is_merged = isinstance(field, dict) and "tag" not in field
            keys |= field if is_merged else {_KEYS.get(kind, {}).get(name, name): field}
        if kind in _MERGED:
            return keys
        return {"tag": _TAGS[kind], **_ADDED.get(_TAGS[kind], {}), **keys}
