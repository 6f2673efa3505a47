"""Installed fonts for the scripts that Matplotlib's own font lacks."""

from functools import cache

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.text import Text


def use_fonts_that_cover(artist: Artist) -> None:
    """Give each text under an artist the further fonts that its characters need."""
    for text in artist.findobj(Text):
        if text.get_text().isascii():
            continue
        usual = font_manager.findfont(text.get_fontproperties())
        missing = [one for one in dict.fromkeys(text.get_text()) if not _has(usual, one)]
        if further := list(dict.fromkeys(filter(None, map(_family_with, missing)))):
            text.set_fontfamily([*text.get_fontfamily(), *further])


def _has(path: str, character: str) -> bool:
    try:
        return font_manager.get_font(path).get_char_index(ord(character)) != 0
    except (OSError, RuntimeError):  # The file has gone, or holds only bitmaps.
        return False


@cache
def _family_with(character: str) -> str | None:
    """Return a family that has the character: a plain sans-serif one, if there is a choice."""
    entries = sorted(
        font_manager.fontManager.ttflist,
        key=lambda one: ("Sans" not in one.name, "Mono" in one.name, one.weight != 400, one.name),
    )
    # A "last resort" font has a box for every character.
    real = (one for one in entries if "lastresort" not in one.name.replace(" ", "").lower())
    return next((one.name for one in real if _has(one.fname, character)), None)
