"""Cross-validation that is right by default."""
