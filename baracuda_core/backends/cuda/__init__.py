"""The CUDA backend. Importing any of it leaves the driver untouched."""
