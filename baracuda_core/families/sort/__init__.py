"""The sort family: sorting, selection, and what builds on order."""
