"""What a result says in sentences: what was run, the verdict, and how sure it can be."""

from outfold.errors import counted
from outfold.report.numbers import Digits
from outfold.study.schema import Summary, WinnerSummary


def heading(summary: Summary) -> str:
    """Return one sentence that says what was run, and in what units."""
    roles, folds = summary["roles"], summary["folds"]
    error = f"{summary['loss_title']} of {roles['response']}"
    if "exposure" in roles:
        error += f" per unit of {roles['exposure']}"
    if "weight" in roles:
        error += f", weighted by {roles['weight']}"
    split = counted(folds["count"], "fold")
    if folds["repeats"] > 1:
        split += f" x {folds['repeats']} repeats"
    if not folds["scheme"].startswith("kfold"):
        split += f" by {folds['scheme']}"
    if "time" in roles:
        split += f" on {roles['time']}"
    if "group" in roles:
        split += f", grouped by {roles['group']}"
    if folds["seed"] is not None:
        split += f", seed {folds['seed']}"
    rows = counted(summary["rows"], "row")
    if (scored := summary.get("rows_scored")) is not None:
        rows += f" ({scored:,} scored)"
    return f"{rows}, {split}. Error: {error}; lower is better."


def verdict(summary: Summary) -> str:
    """Return the verdict, or what can be said without one."""
    if summary["verdict"]:
        return summary["verdict"]
    if summary["best"] is None:
        return "No model has a finite error on the held-out rows, so none can be recommended."
    return f"{summary['best']} has the lowest error. No intervals were made to say how surely."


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
        sentences.append(
            f"The lowest of {winner['candidates']:,} errors is partly luck: corrected for having "
            f"been picked, that of {winner['name']} is {digits(winner['cv_corrected'])}."
        )
    return sentences
