"""Low-rank adapters (Hu et al., 2021) beside dense or quantised weights."""
