"""GLMs, the elastic net and other libraries' estimators, as learners."""
