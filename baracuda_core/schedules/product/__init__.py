"""The product schedule: the planner's side of kernels_cu/tile/."""
