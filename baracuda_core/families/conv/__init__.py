"""Convolutions, and the sliding windows under them."""
