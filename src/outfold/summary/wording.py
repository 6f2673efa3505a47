"""How sentences name a loss and the models, and which models they list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from os.path import commonprefix
from typing import Any

from outfold.base.errors import shorten
from outfold.metrics.metric import Metric
from outfold.summary.schema import ModelSummary, Summary

_LONGEST_NOUN = 18  # Characters. A longer title reads badly mid-sentence, so "score" stands in.
_LONGEST_NAME = 40  # Characters, so that a sentence that names four models fits three lines.
_MOST_LISTED = 4  # Models named in one list, beyond which the rest are counted.
_MOST_LEADING = 20  # Models given a line each in tables and plots.


@dataclass(frozen=True)
class Direction:
    """The words for a loss that is better when lower, or for a score that is better when higher.

    ``noun`` is what sentences call it: "error" for any loss, and a score's own title.
    """

    higher_is_better: bool
    noun: str

    @classmethod
    def of(cls, summary: Mapping[str, Any]) -> "Direction":
        """Return the words for a result, an audit or a learning curve.

        >>> Direction.of({"loss_title": "AUC", "higher_is_better": True}).with_article
        'an AUC'
        """
        if not summary.get("higher_is_better"):  # Older saved runs lack the key.
            return cls(False, "error")
        return cls._of_score(summary["loss_title"])

    @classmethod
    def of_metric(cls, metric: Metric) -> "Direction":
        """Return the words for a metric."""
        return cls._of_score(metric.title) if metric.higher_is_better else cls(False, "error")

    @classmethod
    def _of_score(cls, title: str) -> "Direction":
        reads_well = len(title) <= _LONGEST_NOUN and "_" not in title
        return cls(True, title if reads_well else "score")

    @property
    def sign(self) -> int:
        """The factor that makes a difference positive where it is for the worse."""
        return -1 if self.higher_is_better else 1

    @property
    def best(self) -> str:
        """``lowest`` or ``highest``."""
        return "highest" if self.higher_is_better else "lowest"

    @property
    def better(self) -> str:
        """``lower`` or ``higher``."""
        return "higher" if self.higher_is_better else "lower"

    @property
    def worse(self) -> str:
        """The opposite of ``better``."""
        return "lower" if self.higher_is_better else "higher"

    @property
    def ahead_of(self) -> str:
        """``below`` or ``above``."""
        return "above" if self.higher_is_better else "below"

    @property
    def optimum(self) -> str:
        """``minimum`` or ``maximum``."""
        return "maximum" if self.higher_is_better else "minimum"

    @property
    def heading(self) -> str:
        """The noun at the start of a sentence."""
        return capitalised(self.noun)

    @property
    def label(self) -> str:
        """What introduces the loss's full title."""
        return "Score" if self.higher_is_better else "Error"

    @property
    def with_article(self) -> str:
        """The noun after "a" or "an"."""
        sounds_like_a_vowel = self.noun.startswith(("a", "e", "A", "F1", "R "))
        return f"{'an' if sounds_like_a_vowel else 'a'} {self.noun}"


def capitalised(words: str) -> str:
    """Return words as they begin a sentence, leaving any other capitals alone.

    >>> capitalised("use 'GLM'")
    "Use 'GLM'"
    """
    return words[:1].upper() + words[1:]


def in_words(items: Sequence[str], conjunction: str = "and") -> str:
    """Return a list as a sentence gives it.

    >>> in_words(["a"]), in_words(["a", "b", "c"], "or")
    ('a', 'a, b or c')
    """
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def leading_models(summary: Summary, most: int = _MOST_LEADING) -> list[ModelSummary]:
    """Return the models to list, best first: all of them, or the best of very many.

    The baseline, each sweep's choices and the models outside sweeps are kept first.
    """
    swept = {name for sweep in summary["sweeps"] for name in sweep["models"]}
    chosen = {name for sweep in summary["sweeps"] for name in (sweep["best"], sweep["one_se"])}
    named_in_verdict = (
        summary["best"],
        summary.get("baseline"),
        summary["one_se"],
        best_elsewhere(summary),
    )
    names = sorted(
        (model["name"] for model in summary["models"]),
        key=lambda name: (name not in named_in_verdict, name in swept and name not in chosen),
    )
    kept = set(names[:most])
    return [model for model in summary["models"] if model["name"] in kept]


def has_flattered(summary: Summary) -> bool:
    """Return whether a model that was fitted to these rows stands beside a cross-validated one."""
    others = [model for model in summary["models"] if not model.get("in_sample")]
    is_mixed = len(others) < len(summary["models"])
    return is_mixed and not all(model.get("is_fixed") for model in others)


def best_elsewhere(summary: Summary) -> str | None:
    """Return the model that is best but for the rows that make some loss infinite, if any do."""
    return summary["impossible_rows"]["best_elsewhere"] if "impossible_rows" in summary else None


def short_name(name: str, all_names: Sequence[str]) -> str:
    """Return the start of a long name and, if others start alike, the part where they differ.

    >>> sweep = [f"knn(consumption ~ temperature + humidity, k={{5, 50}})[{k}]" for k in (5, 50)]
    >>> short_name(sweep[1], sweep[1:]), short_name(sweep[1], sweep)
    ('knn(consumption ~ temperature + humid...', 'knn(consumption ~ temperature + humid...[50]')
    """
    start = shorten(name, _LONGEST_NAME)
    alike = [rival for rival in all_names if shorten(rival, _LONGEST_NAME) == start]
    if len(alike) < 2:
        return start
    shared = commonprefix(alike)  # noqa: RUF071 - These are not paths.
    # The rest begins with the word, or the sweep's bracket, in which the names part.
    rest = name[max(shared.rfind("["), shared.rfind(" "), 0) :]
    return min(name, start + rest, key=len)


def quoted(names: Sequence[str], all_names: Sequence[str], conjunction: str = "and") -> str:
    """Return some of a study's model names as a list in words, with a count for very many.

    >>> quoted("abcde", "abcdef", "or")
    "'a', 'b', 'c' or 2 others"
    """
    shown = [repr(short_name(name, all_names)) for name in names[:_MOST_LISTED]]
    if len(names) > _MOST_LISTED:
        shown[-1] = f"{len(names) - _MOST_LISTED + 1:,} others"
    return in_words(shown, conjunction)


def model_names(models: Sequence[ModelSummary], summary: Summary, conjunction: str = "and") -> str:
    """Return some of a result's models as a list in words."""
    return quoted_in([model["name"] for model in models], summary, conjunction)


def quoted_in(names: Sequence[str], summary: Summary, conjunction: str = "and") -> str:
    """Return ``model_names`` of the models that have these names."""
    return quoted(names, [model["name"] for model in summary["models"]], conjunction)


def significant(value: float, digits: int) -> str:
    """Return a number to so many digits, trailing zeros included.

    >>> significant(2.1, 3), significant(123456, 3), significant(0, 3)
    ('2.10', '123,000', '0')
    """
    rounded = Decimal(f"{value:.{digits - 1}e}")
    power = rounded.adjusted()
    if not (value and -5 < power < 12):
        return f"{value:.{digits}g}"
    return f"{float(rounded):,.{max(digits - 1 - power, 0)}f}"


def describe_period(summary: Summary) -> str | None:
    """Return the period that folds in time order scored."""
    if (period := summary.get("scored_period")) is None:
        return None
    return " to ".join(dict.fromkeys((period["first"], period["last"])))
