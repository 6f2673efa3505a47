"""The leak checks that ``compare`` shows as notes."""

from outfold.auditing.leaks.sample import GLANCE, Effort, Subject
from outfold.auditing.leaks.search import find_signs
from outfold.auditing.leaks.sign import Sign
from outfold.study.plan import Study
from outfold.study.schema import Note, Summary
from outfold.terms.nodes import Call, columns_in

_AS_LEVELS = ("factor", "C", "credibility")


def subject_of(study: Study, effort: Effort) -> Subject:
    """Return the study as the detectors see it."""

    def is_measure(name: str) -> bool:
        formulas = {id(own): own for learner in study.learners for own in learner.formulas}
        return any(
            name in columns_in(variable)
            and not (isinstance(variable, Call) and variable.function in _AS_LEVELS)
            for formula in formulas.values()
            if name in formula.columns and name not in formula.dotted
            for variable in (*formula.variables, *formula.offsets)
        )

    return Subject(study.table, study.data, study.folds, is_measure, effort)


def with_leak_notes(summary: Summary, study: Study) -> Summary:
    """Return the summary with a note on each sign of a leak, before the notes on models."""
    notes = summary["notes"]
    first = next((at for at, note in enumerate(notes) if "model" in note), len(notes))
    return {**summary, "notes": [*notes[:first], *leak_notes(study), *notes[first:]]}


def leak_notes(study: Study) -> list[Note]:
    """Return a note for each sign of a leak that can be seen without extra fits."""
    return [
        Note(code=sign.code, message=f"{sign.evidence} {_advice(sign)}")
        for sign in find_signs(subject_of(study, GLANCE))
        # Under a declared time, another note already says that the folds ignore it.
        if sign.strength in ("clear", "definite")
        and (sign.code != "time_order" or study.data.time is None)
    ]


def _advice(sign: Sign) -> str:
    name = sign.columns[0]
    advice = {
        "repeated_groups": f"That is fair for renewals; for new customers, use --group {name}.",
        "duplicate_rows": "Remove the copies.",
        "time_order": f"To measure a forecast, use --time {name}.",
        "response_proxy": "Leave it out, unless it is known before the response.",
        "response_encoded": "Use credibility(), which is learned in each fold.",
    }
    return f"{advice[sign.code]} To measure the cost, run outfold audit."
