"""Lookups in embedding tables."""
