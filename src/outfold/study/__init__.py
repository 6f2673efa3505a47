"""A study: its models, rows and folds, checked before any fit, and then run."""
