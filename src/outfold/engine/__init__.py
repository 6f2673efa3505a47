"""The only fold loop. It cannot name a model."""
