"""Tables, columns and their roles."""
