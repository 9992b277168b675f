"""Products by cuBLASLt."""
