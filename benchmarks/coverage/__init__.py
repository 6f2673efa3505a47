"""How often the intervals miss, how wide they are, and how often they decide."""
