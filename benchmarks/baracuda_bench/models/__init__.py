"""Training steps of whole models, ours beside eager PyTorch, Inductor and Liger."""
