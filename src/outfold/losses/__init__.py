"""Per-row losses, and measures of ranking."""
