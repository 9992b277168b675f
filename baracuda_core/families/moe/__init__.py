"""Mixtures of experts: routing, and products of groups whose sizes are on the device."""
