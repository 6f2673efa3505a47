"""Schemes that split rows into folds."""
