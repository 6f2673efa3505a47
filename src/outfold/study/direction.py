"""The words for a loss, which differ where higher is better."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_LONGEST_NOUN = 18


@dataclass(frozen=True)
class Direction:
    """``noun`` stands where "error" does for a loss that is better when lower."""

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
        title = summary["loss_title"]
        return cls(True, title if len(title) <= _LONGEST_NOUN and "_" not in title else "score")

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
        return self.noun[0].upper() + self.noun[1:]

    @property
    def label(self) -> str:
        """What introduces the loss's full title."""
        return "Score" if self.higher_is_better else "Error"

    @property
    def with_article(self) -> str:
        """The noun after "a" or "an"."""
        sounds_like_a_vowel = self.noun.startswith(("a", "e", "A", "F1", "R "))
        return f"{'an' if sounds_like_a_vowel else 'a'} {self.noun}"
