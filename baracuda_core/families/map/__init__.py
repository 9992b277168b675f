"""Ops whose entry is a formula, and their kin."""
