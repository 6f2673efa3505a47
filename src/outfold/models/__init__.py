"""Models that are made from other models, or from predictions made elsewhere."""
