"""Other libraries' estimators and plain functions, as learners."""
