"""How often the intervals miss, on simulated data whose truth is known."""
