"""Dtypes, specs, geometry, errors and files: what everything else stands on."""
