"""Models with a linear predictor, fitted to many training sets in shared passes over the rows."""
