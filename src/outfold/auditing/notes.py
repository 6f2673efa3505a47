"""The leak checks that ``compare`` shows as notes."""

from outfold.auditing.kinds import LEAKS
from outfold.auditing.leaks.detectors import find_signs
from outfold.auditing.leaks.sample import QUICK, Search
from outfold.auditing.leaks.sign import Sign
from outfold.study.plan import Study
from outfold.study.schema import Note, Summary


def with_leak_notes(summary: Summary, study: Study) -> Summary:
    """Return the summary with a note on each sign of a leak, before the notes on models."""
    notes = summary["notes"]
    first = next((at for at, note in enumerate(notes) if "model" in note), len(notes))
    return {**summary, "notes": [*notes[:first], *leak_notes(study), *notes[first:]]}


def leak_notes(study: Study) -> list[Note]:
    """Return a note for each sign of a leak that can be seen without extra fits."""
    return [
        Note(code=sign.code, message=f"{sign.evidence} {_advice(sign)}")
        for sign in find_signs(Search(study, QUICK))
        # Under a declared time, another note already says that the folds ignore it.
        if sign.strength in ("clear", "definite")
        and (sign.code != "time_order" or study.data.time is None)
    ]


def _advice(sign: Sign) -> str:
    advice = LEAKS[sign.code].advice.format(column=sign.columns[0])
    return f"{advice} To measure the cost, run outfold audit."
