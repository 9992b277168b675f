"""Losses of a linear head, whose logits are never all in memory."""
