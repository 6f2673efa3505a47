"""A study: its models, rows and folds, how it is run, and what it found."""
