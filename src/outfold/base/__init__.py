"""What every package may use: errors, array types, threads and plain data."""
