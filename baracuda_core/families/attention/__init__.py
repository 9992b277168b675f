"""Attention, position encodings and KV caches."""
