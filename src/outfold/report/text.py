"""Moved."""

from outfold.display.text import aligned, clip, paragraph, printable, wrap_command

__all__ = ["aligned", "clip", "paragraph", "printable", "wrap_command"]
