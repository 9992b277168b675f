"""Random numbers, from Philox."""
