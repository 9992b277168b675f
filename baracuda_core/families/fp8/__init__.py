"""The fp8 family: scaled casts, and the delayed-scaling recipe."""
