"""Ops across the ranks of a group, each written once over `collectives.Collectives`."""
