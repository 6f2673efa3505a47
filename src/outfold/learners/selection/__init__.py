"""Learners that wrap learners, and repeat every use of the response inside the fold."""
