"""Whole fits by Newton's method: plain, along an elastic net's path, or smoothed by REML."""
