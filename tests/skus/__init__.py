"""Compiles every SKU that `baracuda list` prints. scripts/check-skus runs it."""
