"""Resampling, sampling at points, regions of interest and pixel shuffles."""
