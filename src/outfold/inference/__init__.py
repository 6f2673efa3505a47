"""Intervals and verdicts, made from sums of held-out losses. It knows no model."""
