"""What a result says in sentences and notes, and which of its models it has room to show."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import isclose
from typing import Any

from outfold.auditing.schema import LEAKS
from outfold.base.errors import Note, counted
from outfold.display.blocks import Block
from outfold.display.text import clip, first_few, paragraph
from outfold.engine.choices import Choice, each_choice
from outfold.folds.catalogue import SCHEMES
from outfold.folds.design import FoldDesign
from outfold.report.digits import Digits
from outfold.summary.schema import ModelSummary, Summary, WinnerSummary
from outfold.summary.verdict import infinite_sentence
from outfold.summary.wording import Direction, best_elsewhere, describe_period

_MOST_VALUES, _MOST_CHOICES = 12, 6  # In one sentence, so that it stays a line or two.
MOST_FEATURED = 4  # One for each of the plots' styles.
_SAME = 1e-7  # Two spellings of one model differ, relatively, only by a solver's tolerance.
# Like a leak, these can overturn the verdict, so the page puts them beside it.
_CAUTIONS = (
    *("time_ignored", "dominated_loss", "not_cross_validated", "in_sample"),
    *("fit_failed", "infinite_loss"),
    *("partly_in_sample", "unusual_exposure", "mostly_new_levels"),
)


def fold_design(summary: Summary) -> FoldDesign | None:
    """Return the design of the study's scheme, or None if the user supplied the splits."""
    kind = summary["folds"]["kind"]
    return None if kind is None else SCHEMES[kind].design


def is_finished(model: ModelSummary) -> bool:
    """Return whether a model was fitted before the study, and so has no training rows in it."""
    return model.get("is_fixed", False) and model["train"] is None


def has_training(summary: Summary) -> bool:
    """Return whether the folds matter: some model is fitted in them, or they leave rows out."""
    return not all(map(is_finished, summary["models"])) or "rows_scored" in summary


def heading(summary: Summary) -> str:
    """Return one sentence that says what was run, and in what units."""
    roles, folds = summary["roles"], summary["folds"]
    error = f"{summary['loss_title']} of {roles['response']}"
    if (follow_up := summary.get("follow_up")) is not None:
        error = f"{summary['loss_title']} of {follow_up['response']} at {follow_up['at']:,.12g}"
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
    if not has_training(summary):
        split = "no model refitted"
    rows = counted(summary["rows"], "row")
    if (scored := summary.get("rows_scored")) is not None:
        rows += f" ({scored:,} scored)"
    if "events" in summary and follow_up is None:
        rows += f", {counted(summary['events'], 'event')}"
    words, period = Direction.of(summary), describe_period(summary)
    if period is not None:
        error += f", in the period scored ({period})"
    sentences = f"{rows}, {split}. {words.label}: {error}; {words.better} is better."
    if follow_up is not None:
        sentences += (
            f" By that time there {'was' if follow_up['events'] == 1 else 'were'} "
            f"{counted(follow_up['events'], 'event')}, and "
            f"{counted(follow_up['censored'], 'row')} had been censored."
        )
    if "threshold" in summary:
        sentences += (
            f" The event is predicted when its probability is at least {summary['threshold']:g}."
        )
    return sentences


def _has_a_fold_each(summary: Summary) -> bool:
    """Return whether each group, or each time, is a fold of its own."""
    design = fold_design(summary)
    return bool(summary["folds"].get("names")) and design is not None and design.exhaustive


def _splits(summary: Summary) -> str:
    """Return how the rows were split, as in "10 folds x 3 repeats"."""
    roles, folds, design = summary["roles"], summary["folds"], fold_design(summary)
    if design is not None and design.resamples:
        return counted(folds["count"], "bootstrap resample")
    splits = counted(folds["count"], "fold")
    if _has_a_fold_each(summary):
        return f"{splits}, one for each {roles.get('group') or roles.get('time')}"
    if folds["repeats"] > 1:
        splits += f" x {folds['repeats']} repeats"
    return splits if folds["kind"] == "kfold" else f"{splits} by {folds['scheme']}"


def ratio_name(summary: Summary) -> str:
    """Return what to call the exponential of a coefficient."""
    return "hazard ratio" if "follow_up" in summary else "relativity"


def verdict(summary: Summary) -> str:
    """Return the verdict, or what can be said without one."""
    if summary["verdict"]:
        return summary["verdict"]
    words = Direction.of(summary)
    sentence = (
        f"No model has a finite {words.noun} on the held-out rows, so none can be recommended."
    )
    if summary["best"] is not None:
        sentence = (
            f"{summary['best']} has the {words.best} {words.noun}. No intervals were computed, so "
            "chance may explain that."
        )
    return f"{infinite_sentence(summary)} {sentence}".lstrip()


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
        if has_training(summary):  # Otherwise there are no training sets to average over.
            sentences.append(interval["estimand"])
        sentences += interval_methods(summary)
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


def absent(choice: Choice, *, with_reason: bool = True) -> str:
    """Return what it means that a choice has no value.

    >>> absent(Choice("k", None, "credibility(postcode)")), absent(Choice("max_depth", None))
    ('no adjustment, since its levels differ only by chance', 'no limit')
    """
    if choice.is_credibility_constant:
        return "no adjustment" + (", since its levels differ only by chance" if with_reason else "")
    # Estimators name their limits max_depth, max_leaf_nodes and so on.
    return "no limit" if "max_" in choice.name else "no value"


def final_choices(model: ModelSummary, *, estimates: bool = True) -> str:
    """Return what was chosen on all rows; with ``estimates``, also figures such as an edf."""
    choices = list(each_choice(model["final_choice"]))
    with_cuts = {(choice.part, choice.term) for choice in choices if choice.is_band_cuts}
    phrases = []
    for choice in choices:
        is_implied = choice.is_band_count and (choice.part, choice.term) in with_cuts
        is_wanted = estimates or choice.is_inner_rule or not choice.is_estimate
        if is_wanted and not (is_implied or choice.is_band_levels):
            phrases.append(_phrase(choice))
    if not estimates and len(phrases) > _MOST_CHOICES:
        phrases[_MOST_CHOICES:] = [f"and {len(phrases) - _MOST_CHOICES:,} more"]
    return "; ".join(phrases)


def choice_sentence(model: ModelSummary, choices: str) -> str:
    """Return the ``choices`` in a sentence that says whether they are the final model's."""
    sentence = f"On {_choosing_rows(model)}, {model['name']} chose: {choices}."
    if rows := model.get("final_rows"):
        sentence += f" Its final model is fitted to {counted(rows, 'row')}, and may differ."
    return sentence


def _choosing_rows(model: ModelSummary) -> str:
    return "the rows compared" if "final_rows" in model else "all rows"


def _phrase(choice: Choice) -> str:
    """Return a choice in a few words, as in "band(x) cuts 2, 5"."""
    label, value = choice.label, choice.value
    owner = replace(choice, name="").label.rstrip()  # Its part and its term, if it has either.
    if value is None:
        return f"{owner if choice.is_credibility_constant else label} with {absent(choice)}"
    if not isinstance(value, list):
        return f"{label} {value:.4g}" if isinstance(value, float) else f"{label} {value}"
    if not value:
        return f"{owner}{' with' * bool(choice.term)} no {choice.name}".lstrip()
    digits = 3 if choice.is_estimate else 6
    texts = [f"{item:.{digits}g}" if isinstance(item, float) else str(item) for item in value]
    return f"{label} {first_few(texts, _MOST_VALUES)}"


def choices_by_label(model: ModelSummary) -> dict[str, list[Choice]]:
    """Return the folds' choices of each thing, under its label in ``choice_counts``."""
    by_label: dict[str, list[Choice]] = {}
    for of_fold in model["choices"]:
        for choice in each_choice(of_fold):
            by_label.setdefault(choice.label, []).append(choice)
    return by_label


def counts_by_fold(model: ModelSummary) -> list[str]:
    """Return lines on how many folds made each choice, and on the choice of all rows."""
    lines, by_label = [], choices_by_label(model)
    for label, counts in model["choice_counts"].items():
        chosen = [
            f"{absent(by_label[label][0]) if value == 'None' else value} ({count})"
            for value, count in counts.items()
        ]
        lines.append(paragraph(f"  {label}: {first_few(chosen, _MOST_VALUES)}", "    "))
    if final := final_choices(model):
        lines.append(paragraph(f"  on {_choosing_rows(model)}: {final}", "    "))
    if not lines:
        return []
    title = f"What {model['name']} chose"
    if model["choice_counts"]:
        title += f" (in how many of {counted(len(model['choices']), 'fold')})"
    return [paragraph(f"{title}:"), *lines]


def featured_models(summary: Summary) -> list[str]:
    """Return the few models that exhibits show, of which no two are the same model.

    They are the best, the baseline, the one-SE choice, and the next best of other sweeps or models.
    An infinite loss does not keep a model out.
    """
    usable = {model["name"]: model for model in summary["models"] if model["status"] != "failed"}
    wanted = (summary["best"], summary.get("baseline"), best_elsewhere(summary), summary["one_se"])
    featured: list[str] = []

    def add(name: str) -> None:
        if not any(_are_same(usable[name], usable[earlier]) for earlier in featured):
            featured.append(name)

    for name in wanted:
        if name in usable and name:
            add(name)
    for name, model in usable.items():
        parents = [usable[earlier]["parent"] for earlier in featured]
        if len(featured) < MOST_FEATURED and model["parent"] not in parents:
            add(name)
    for name in usable:
        if len(featured) < 2:
            add(name)
    return featured


def _are_same(first: ModelSummary, second: ModelSummary) -> bool:
    """Return whether two models have the same results, as two spellings of one model do.

    The totals tell apart those that only rank the rows alike.
    """
    return all(
        of_first == of_second
        or (None not in (of_first, of_second) and isclose(of_first, of_second, rel_tol=_SAME))
        for of_first, of_second in zip(_results(first), _results(second), strict=True)
    )


def _results(model: ModelSummary) -> Iterator[Any]:
    yield from (model["cv"], model["train"], model["actual_over_expected"])
    yield from model["fold_losses"]


def outside_sweeps(summary: Summary, models: Iterable[ModelSummary]) -> list[ModelSummary]:
    """Return the models without each sweep's candidates, except its best."""
    beaten = {
        name for sweep in summary["sweeps"] for name in sweep["models"] if name != sweep["best"]
    }
    return [model for model in models if model["name"] not in beaten]


@dataclass(frozen=True)
class SharedNote:
    """A note, with the models that it is about."""

    code: str
    message: str
    detail: bool
    models: list[str] = field(default_factory=list)

    @property
    def is_leak(self) -> bool:
        """Whether it is a sign that held-out rows were not new to the models."""
        return self.code in LEAKS

    @property
    def is_caution(self) -> bool:
        """Whether it bears on the verdict."""
        return self.is_leak or self.code in _CAUTIONS

    def name_models(self, most: int, width: int) -> str:
        """Return some of the models' names, each cut to a width."""
        return first_few([clip(name, width) for name in self.models], most)


def share_notes(notes: Iterable[Note]) -> list[SharedNote]:
    """Return each distinct note, in order."""
    by_message: dict[str, SharedNote] = {}
    for note in notes:
        new = SharedNote(note["code"], note["message"], note.get("detail", False))
        shared = by_message.setdefault(note["message"], new)
        if "model" in note:
            shared.models.append(note["model"])
    return list(by_message.values())


def note_block(notes: Iterable[Note]) -> Block:
    """Return notes as a list, with those that several models share said once."""
    items = [
        f"{note.name_models(3, 40)}: {note.message}" if note.models else note.message
        for note in share_notes(notes)
    ]
    return Block("Notes:" if items else "", items=items)
