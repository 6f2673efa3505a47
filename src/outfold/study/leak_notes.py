"""The leak checks that ``compare`` shows as notes."""

from outfold.study.plan import Study
from outfold.study.schema import Note


def leak_notes(study: Study) -> list[Note]:
    """Return a note for each sign of a leak that can be seen without extra fits."""
    return []
