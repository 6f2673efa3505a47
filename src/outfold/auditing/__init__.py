"""The audit: finding leaks, and measuring what each one costs."""
