"""Losses and other measures of predictions, each as sums that add. ``catalogue`` names them."""
