"""What a result says in sentences: what was run, the verdict, and how sure it can be."""

from outfold.errors import counted
from outfold.report.numbers import Digits
from outfold.study.direction import Direction
from outfold.study.schema import Summary, WinnerSummary
from outfold.study.verdict import describe_period, infinite_sentence


def heading(summary: Summary) -> str:
    """Return one sentence that says what was run, and in what units."""
    roles, folds = summary["roles"], summary["folds"]
    error = f"{summary['loss_title']} of {roles['response']}"
    if "exposure" in roles:
        error += f" per unit of {roles['exposure']}"
    if "weight" in roles:
        error += f", weighted by {roles['weight']}"
    split = _splits(summary)
    if "time" in roles and not _has_a_fold_each(summary):
        split += f" on {roles['time']}"
    if "group" in roles and not _has_a_fold_each(summary):
        split += f", grouped by {roles['group']}"
    if folds["seed"] is not None:
        split += f", seed {folds['seed']}"
    rows = counted(summary["rows"], "row")
    if (scored := summary.get("rows_scored")) is not None:
        rows += f" ({scored:,} scored)"
    words, period = Direction.of(summary), describe_period(summary)
    if period is not None:
        error += f", in the period scored ({period})"
    return f"{rows}, {split}. {words.label}: {error}; {words.better} is better."


def _has_a_fold_each(summary: Summary) -> bool:
    """Return whether each group, or each time, is a fold of its own."""
    folds = summary["folds"]
    return bool(folds.get("names")) and folds["scheme"].startswith(("kfold", "loo"))


def _splits(summary: Summary) -> str:
    roles, folds = summary["roles"], summary["folds"]
    if folds["scheme"].startswith("bootstrap"):
        return counted(folds["count"], "bootstrap resample")
    splits = counted(folds["count"], "fold")
    if _has_a_fold_each(summary):
        return f"{splits}, one for each {roles.get('group') or roles.get('time')}"
    if folds["repeats"] > 1:
        splits += f" x {folds['repeats']} repeats"
    return splits if folds["scheme"].startswith("kfold") else f"{splits} by {folds['scheme']}"


def verdict(summary: Summary) -> str:
    """Return the verdict, or what can be said without one."""
    if summary["verdict"]:
        return summary["verdict"]
    words = Direction.of(summary)
    said = f"No model has a finite {words.noun} on the held-out rows, so none can be recommended."
    if summary["best"] is not None:
        said = (
            f"{summary['best']} has the {words.best} {words.noun}. No intervals were made to say "
            "how surely."
        )
    return f"{infinite_sentence(summary)} {said}".lstrip()


def confidence_level(summary: Summary) -> float:
    """Return the level of the study's intervals, or the usual one if it has none."""
    interval = summary["interval"]
    return 0.95 if interval is None else interval["level"]


def interval_methods(summary: Summary) -> list[str]:
    """Return sentences on how the intervals were made."""
    if (interval := summary["interval"]) is None:
        return []
    units = counted(interval["units"], interval["unit"])
    sentences = [f"Intervals: {interval['title']}, on {units}."]
    if len(summary["models"]) > 1:
        sentences.append(f"Differences: {interval['paired_title']}.")
    return sentences


def lucky_winner(summary: Summary, digits: Digits) -> WinnerSummary | None:
    """Return the correction for picking the best, if it is large enough to see."""
    winner = summary["winner"]
    if winner is None or digits(winner["cv"]) == digits(winner["cv_corrected"]):
        return None
    return winner


def basis(summary: Summary, digits: Digits) -> list[str]:
    """Return sentences on what the errors estimate and how their intervals were made."""
    sentences = []
    if (interval := summary["interval"]) is not None:
        sentences += [interval["estimand"], *interval_methods(summary)]
    if (winner := lucky_winner(summary, digits)) is not None:
        sentences.append(luck(summary, winner, digits))
    return sentences


def luck(summary: Summary, winner: WinnerSummary, digits: Digits) -> str:
    """Return what the best model's error is, once corrected for its having been picked."""
    words = Direction.of(summary)
    return (
        f"The {words.best} of {winner['candidates']:,} {words.label.lower()}s is partly luck. "
        f"Corrected for having been picked, it is {digits(winner['cv_corrected'])}, not "
        f"{digits(winner['cv'])}."
    )
