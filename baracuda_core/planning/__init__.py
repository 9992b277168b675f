"""From a call to a plan: bind, infer, select a SKU, collect its steps. It runs on a cache miss."""
