"""What Python users call, and what they get back."""
