"""Saved runs, stored models and the files that users ask for, written so that nothing is lost."""
