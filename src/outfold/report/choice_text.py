"""What a model selected, banded or tuned, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

from outfold.errors import counted
from outfold.report.text import first_few, paragraph
from outfold.study.choices import is_estimate
from outfold.study.schema import ModelSummary

_MOST_VALUES, _MOST_CHOICES = 12, 6


def absent(key: str) -> str:
    """Return what it means that a choice has no value.

    >>> absent("credibility(postcode) k"), absent("max_depth")
    ('no adjustment, since its levels differ only by chance', 'no limit')
    """
    if "credibility(" in key and key.endswith(" k"):
        return "no adjustment, since its levels differ only by chance"
    return "no limit" if "max_" in key else "no value"


def final_choices(model: ModelSummary, *, estimates: bool = True) -> str:
    """Return what was chosen on all rows; with ``estimates``, also figures such as an edf."""
    choices = dict(flat_choices(model["final_choice"]))
    said_by_cuts = {key.removesuffix("cuts") + "bands" for key in choices if key.endswith(" cuts")}
    chosen = [
        _phrase(key, value)
        for key, value in choices.items()
        if not (key.endswith(" levels") or key in said_by_cuts)
        and (estimates or not is_estimate(key))
    ]
    more = f"; and {len(chosen) - _MOST_CHOICES:,} more" if chosen[_MOST_CHOICES:] else ""
    return "; ".join(chosen) if estimates else "; ".join(chosen[:_MOST_CHOICES]) + more


def _phrase(key: str, value: Any) -> str:
    if value is None:
        return f"{key.removesuffix(' k')} with {absent(key)}"
    if isinstance(value, list):
        texts = [f"{item:.6g}" if isinstance(item, float) else str(item) for item in value]
        owner, _, noun = key.rpartition(" ")
        return (
            f"{key} {first_few(texts, _MOST_VALUES)}"
            if texts
            else f"{owner} with no {noun}".removeprefix(" with ")
        )
    return f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}"


def flat_choices(choices: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each choice under the name that ``choice_counts`` gives it.

    >>> list(flat_choices({"band(x)": {"cuts": [2.0]}}))
    [('band(x) cuts', [2.0])]
    """
    for key, value in choices.items():
        if isinstance(value, dict):
            yield from ((f"{key} {part}", chosen) for part, chosen in value.items())
        else:
            yield key, value


def counts_by_fold(model: ModelSummary) -> list[str]:
    """Return lines on how many folds made each choice, and on the choice of all rows."""
    lines = []
    for key, counts in model["choice_counts"].items():
        chosen = [
            f"{absent(key) if value == 'None' else value} ({count})"
            for value, count in counts.items()
        ]
        lines.append(paragraph(f"  {key}: {first_few(chosen, _MOST_VALUES)}", "    "))
    if final := final_choices(model):
        lines.append(paragraph(f"  on all rows: {final}", "    "))
    if not lines:
        return []
    title = f"What {model['name']} chose"
    if model["choice_counts"]:
        title += f" (in how many of {counted(len(model['choices']), 'fold')})"
    return [paragraph(f"{title}:"), *lines]
