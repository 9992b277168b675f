"""Ops that address one tensor by another."""
