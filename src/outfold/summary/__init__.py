"""From a study's outcomes to its result: estimates, coefficients, the verdict and the notes."""
