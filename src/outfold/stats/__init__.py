"""Statistics on out-of-fold predictions."""
