"""The search by which ``gam`` finds its curves, levels and pairs."""
