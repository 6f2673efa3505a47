"""The leak checks of ``compare``: its notes, and the advice that it holds back."""

import shlex
from collections.abc import Sequence

from outfold.auditing.kinds import LEAKS
from outfold.auditing.leaks.detectors import find_signs
from outfold.auditing.leaks.sample import QUICK, Search
from outfold.auditing.leaks.sign import Sign
from outfold.auditing.suspicion import withhold_advice
from outfold.study.plan import Study
from outfold.study.schema import Note, Summary
from outfold.study.scored import Scored


def with_leak_notes(summary: Summary, scored: Scored) -> Summary:
    """Return the summary with a note on each sign of a leak, and no advice that rests on one."""
    signs, notes = _quick_signs(scored.study), summary["notes"]
    on_models = next((index for index, note in enumerate(notes) if "model" in note), len(notes))
    noted: Summary = {
        **summary,
        "notes": [*notes[:on_models], *_notes(signs, scored.study), *notes[on_models:]],
    }
    return withhold_advice(noted, scored, signs)


def leak_notes(study: Study) -> list[Note]:
    """Return a note for each sign of a leak that can be seen without extra fits."""
    return _notes(_quick_signs(study), study)


def _quick_signs(study: Study) -> list[Sign]:
    signs = find_signs(Search(study, QUICK))
    return [sign for sign in signs if sign.strength in ("clear", "definite")]


def _notes(signs: Sequence[Sign], study: Study) -> list[Note]:
    # Under a declared time, another note already says that the folds ignore it.
    return [_note(sign) for sign in signs if sign.code != "time_order" or study.data.time is None]


def _note(sign: Sign) -> Note:
    lag = "an older value" if sign.known_lag is None else sign.known_lag.label
    advice = LEAKS[sign.code].advice.format(column=shlex.quote(sign.columns[0]), lag=lag)
    message = f"{sign.evidence} {advice} To measure the cost, run outfold audit."
    return Note(code=sign.code, message=message)
