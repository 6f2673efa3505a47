"""Checks for leaks that need no extra fits. ``detectors`` lists them."""
