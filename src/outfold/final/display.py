"""Moved."""

from outfold.display.blocks import Block as DisplaySection
from outfold.display.blocks import blocks_text as as_text

__all__ = ["DisplaySection", "as_text"]
