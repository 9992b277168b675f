"""What users call: tensors, fronts, plans, pullbacks, fused functions, graphs and streams."""
