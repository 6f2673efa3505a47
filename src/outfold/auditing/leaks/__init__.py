"""Checks for leaks that need no extra fits."""
