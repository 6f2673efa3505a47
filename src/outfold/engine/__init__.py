"""The fold loop, and what it asks of a model. It cannot name one."""
