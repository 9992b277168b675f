"""Reductions of rows that share a segment id."""
