"""What a report says in words: its verdict, its notes, and how sure it can be."""

from dataclasses import dataclass

from outfold.errors import counted
from outfold.report.text import Digits, clip
from outfold.study.schema import Summary

_LEAKS = ("repeated_groups", "duplicate_rows", "time_order", "response_proxy", "response_encoded")
# These can overturn the verdict, so they stand beside it.
_CAUTIONS: tuple[str, ...] = (*_LEAKS, "time_ignored", "dominated_loss", "not_cross_validated")
_CAUTIONS += ("fit_failed", "infinite_loss")
_MOST_NAMES = 4


@dataclass(frozen=True)
class Finding:
    """A note, said once for all the models that share it."""

    code: str
    models: str
    message: str
    detail: bool

    @property
    def is_leak(self) -> bool:
        """Whether it is a sign that held-out rows were not new to the models."""
        return self.code in _LEAKS

    @property
    def is_caution(self) -> bool:
        """Whether it bears on the verdict."""
        return self.code in _CAUTIONS


def findings(summary: Summary) -> list[Finding]:
    """Return the notes, with those that bear on the verdict first."""
    shared: dict[tuple[str, str, bool], list[str]] = {}
    for note in summary["notes"]:
        names = shared.setdefault((note["code"], note["message"], note.get("detail", False)), [])
        names += [note["model"]] if "model" in note else []
    found = [
        Finding(code, _some(names), message, detail)
        for (code, message, detail), names in shared.items()
    ]
    return sorted(found, key=lambda own: (not own.is_leak, not own.is_caution))


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(clip(name, 60) for name in names[:_MOST_NAMES]) + more


def verdict(summary: Summary) -> str:
    """Return the verdict, or what can be said without one."""
    if summary["verdict"]:
        return summary["verdict"]
    if summary["best"] is None:
        return "No model has a finite error on the held-out rows, so none can be recommended."
    return f"{summary['best']} has the lowest error. No intervals were made to say how surely."


def basis(summary: Summary, digits: Digits) -> list[str]:
    """Return sentences on what the errors estimate and how their intervals were made."""
    sentences = []
    if (interval := summary["interval"]) is not None:
        units = counted(interval["units"], interval["unit"])
        sentences += [interval["estimand"], f"Intervals: {interval['title']}, on {units}."]
        if len(summary["models"]) > 1:
            sentences.append(f"Differences: {interval['paired_title']}.")
    winner = summary["winner"]
    if winner is not None and digits(winner["cv"]) != digits(winner["cv_corrected"]):
        sentences.append(
            f"The lowest of {winner['candidates']:,} errors is partly luck: corrected for having "
            f"been picked, that of {winner['name']} is {digits(winner['cv_corrected'])}."
        )
    return sentences
