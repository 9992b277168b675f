"""Inference, planners, NumPy functions and gradients, a package for each family of the registry."""
