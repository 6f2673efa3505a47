"""Text to terms to a compact design."""
