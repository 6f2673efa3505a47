"""A result's notes, with any that several models share said once."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from outfold.auditing.schema import LEAKS
from outfold.base.errors import Note
from outfold.display.blocks import Block
from outfold.display.text import clip, first_few

# Like a leak, these can overturn the verdict, so the page puts them beside it.
_CAUTIONS = (
    *("time_ignored", "dominated_loss", "not_cross_validated", "in_sample"),
    *("fit_failed", "infinite_loss"),
    *("partly_in_sample", "unusual_exposure", "mostly_new_levels"),
)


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
