"""Designs, their cross-products, and the factors and inverses of those."""
