"""Moved."""

from outfold.display.blocks import Block, blocks_text
from outfold.report.notes import note_block

__all__ = ["Block", "blocks_text", "note_block"]
